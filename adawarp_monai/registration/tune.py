T=dict(win=7,lnoise=.05,int=2,noise=.05,lcn=.7,gain=1,search=((6,4),(3,2)),bins=6,pull=.5,ssig=1,lam=.15,sig=1.,lr=.5,levels=((3,4,30),(2,2,24),(1,2,40)),aff=1,floor=.1,b1=.9,eps=1e-3)
