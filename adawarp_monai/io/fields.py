"""Fields as ITK, ANTs and 3D Slicer hold them: vectors in LPS millimetres on the fixed grid."""

from pathlib import Path

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.image import Image
from adawarp_monai.io import nifti


def write_field(path: Path, field: Field, like: Image | None = None) -> None:
    """Writes NIfTI-1 of shape `(X, Y, Z, 1, ndim)`. `like` is the fixed image, whose header geometry it repeats."""
    nifti.write_nifti(path, field.to_lps()[:, :, :, None], field.grid, like and like.header, intent="vector")
