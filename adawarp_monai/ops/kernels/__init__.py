"""Fused CPU kernels. Each is tested against the plain torch definition of its op."""
