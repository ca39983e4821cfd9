T=dict(win=7,lnoise=.05,int=2,lcn=.4,gain=1,search=((6,4),(3,2)),bins=6,pull=.5,ssig=1,lam=.1,sig=1.,lr=.3,levels=((3,4,30),(2,2,24),(1,2,40)),aff=1,floor=.1,b1=.8,eps=1e-3)
