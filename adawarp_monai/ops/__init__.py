"""Tensor functions. No files, no modules, no millimetres."""
