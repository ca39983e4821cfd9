"""Blocks and networks."""
