"""Reading one image from a file."""

from os import PathLike
from pathlib import Path

import numpy as np

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.io import nifti


def read_image(path: str | PathLike[str]) -> Image:
    path = Path(path)
    header = nifti.read_header(path)
    array = nifti.read_array(path, header)
    return Image(array, Grid.of(array.shape, nifti.itk_affine(header)), str(path), header)


def write_image(path: Path, image: Image, like: Image | None = None) -> None:
    """Writes NIfTI-1. `like` is an input on the same grid, whose header geometry the file then repeats."""
    array = image.array.reshape(image.grid.shape[: image.grid.spatial_dims])
    nifti.write_nifti(path, array, image.grid, (like or image).header)
