"""The pieces that bundle configs need and MONAI lacks."""
