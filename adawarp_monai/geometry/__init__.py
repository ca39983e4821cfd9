"""Grids, images and the field type: where voxels meet millimetres."""
