"""Reading and writing images, fields and points."""
