"""The formats that only ITK reads, and ITK's images in memory.

Files go through SimpleITK, which is ITK too but loads in a tenth of the time.
"""

from pathlib import Path
from typing import Any

import numpy as np

from adawarp_monai.geometry.grid import RAS_TO_LPS, Grid
from adawarp_monai.io.errors import check_size
from adawarp_monai.io.volumes import Stored, luminance

READERS = {
    **dict.fromkeys((".nrrd", ".nhdr"), "NrrdImageIO"),
    **dict.fromkeys((".mha", ".mhd"), "MetaImageIO"),
    **dict.fromkeys((".tif", ".tiff"), "TIFFImageIO"),
    ".png": "PNGImageIO",
}
_PICTURES = ("TIFFImageIO", "PNGImageIO")


def read_with_itk(path: Path) -> Stored:
    import SimpleITK as sitk

    path.open("rb").close()  # ITK does not say why it cannot open a file
    reader: Any = sitk.ImageFileReader()
    reader.SetImageIO(READERS[path.suffix.lower()])
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError as error:
        raise ValueError(f"it has no valid {path.suffix[1:].upper()} header") from error
    components = reader.GetNumberOfComponents()
    check_size((*reader.GetSize(), components), components=min(components, 3))
    try:
        image = reader.Execute()
    except RuntimeError as error:
        raise ValueError("its data is truncated or damaged, or the data file that it names is missing") from error
    return from_itk(image, colour=reader.GetImageIO() in _PICTURES)


def is_itk_image(source: Any) -> bool:
    return hasattr(source, "GetNumberOfComponentsPerPixel")


def from_itk(image: Any, colour: bool = False) -> Stored:
    """From an `itk` or a SimpleITK image. With `colour`, several components a pixel are read as one grey value."""
    if hasattr(image, "GetLargestPossibleRegion"):
        import itk

        array, direction = itk.array_from_image(image), itk.array_from_matrix(image.GetDirection())
        origin = image.TransformIndexToPhysicalPoint(image.GetBufferedRegion().GetIndex())
    else:
        import SimpleITK as sitk

        array, direction, origin = sitk.GetArrayFromImage(image), image.GetDirection(), image.GetOrigin()
    rank = len(image.GetSpacing())
    dims = min(rank, 3)
    affine = np.eye(4)
    affine[:dims, :dims] = (np.reshape(direction, (rank, rank)) * tuple(image.GetSpacing()))[:dims, :dims]
    affine[:dims, 3] = tuple(origin)[:dims]
    if colour and array.ndim > rank:
        array = luminance(array)
    array = array.transpose(*reversed(range(rank)), *range(rank, array.ndim))
    if array.ndim > rank:
        array = np.expand_dims(array, tuple(range(rank, 4)))
    return Stored(array, RAS_TO_LPS @ affine)


def itk_geometry(grid: Grid) -> tuple[list[float], list[float], np.ndarray]:
    """Origin, spacing and direction in LPS."""
    dims, affine = grid.spatial_dims, RAS_TO_LPS @ grid.affine
    return affine[:dims, 3].tolist(), grid.spacing[:dims].tolist(), (affine[:3, :3] / grid.spacing)[:dims, :dims].copy()
