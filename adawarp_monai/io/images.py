"""Reading one image from a file or from another library's object, and writing one."""

from os import PathLike
from pathlib import Path
from typing import Any

import nibabel as nib
from nibabel.spatialimages import SpatialImage
from torch import Tensor

from adawarp_monai.geometry.image import Image
from adawarp_monai.io import itk_images, nifti
from adawarp_monai.io.errors import reading
from adawarp_monai.io.volumes import Stored, from_nibabel, read_nifti

ImageSource = Any  # a path, an Image, a MetaTensor, or a nibabel, ITK or SimpleITK image
_MGH_SUFFIXES = (".mgh", ".mgz")


def read_image(source: ImageSource, name: str = "image") -> Image:
    """One 2D or 3D image. `name` stands in messages for a source that is not a file."""
    if isinstance(source, Image):
        return source
    origin = origin_of(source, name)
    with reading(origin):
        return read_stored(source).image(str(origin))


def origin_of(source: ImageSource, name: str) -> Path | str:
    """What messages call a source."""
    if isinstance(source, str | PathLike):
        return Path(source)
    if isinstance(source, SpatialImage):
        return source.get_filename() or name
    return str(getattr(source, "meta", {}).get("filename_or_obj", name))


def read_stored(source: ImageSource) -> Stored:
    """The array with all of its axes."""
    if isinstance(source, str | PathLike):
        return _read_file(Path(source))
    if isinstance(source, SpatialImage):
        return from_nibabel(source)
    if isinstance(source, Tensor) and hasattr(source, "affine"):
        return _from_metatensor(source)
    if itk_images.is_itk_image(source):
        return itk_images.from_itk(source)
    raise ValueError(
        f"a {type(source).__name__} does not say where its voxels lie. "
        "Pass a path, a MetaTensor, or a nibabel or ITK image"
    )


def write_image(path: Path, image: Image, like: Image | None = None) -> None:
    """Writes NIfTI-1. `like` is an input on the same grid, whose header geometry the file then repeats."""
    header = (like or image).header
    rank = image.grid.spatial_dims if header is None else min(3, len(header.get_data_shape()))
    nifti.write_nifti(path, [image.array.reshape(image.grid.shape[:rank])], image.grid, header)


def may_be_dicom(path: Path) -> bool:
    """DICOM files have any suffix or none, so this is whatever no other format claims."""
    return path.is_dir() or not (nifti.is_nifti(path) or path.suffix.lower() in (*_MGH_SUFFIXES, *itk_images.READERS))


def _read_file(path: Path) -> Stored:
    if may_be_dicom(path):
        from adawarp_monai.io.dicom_stacks import read_volume

        return read_volume(path)
    if nifti.is_nifti(path):
        return read_nifti(path)
    if path.suffix.lower() in _MGH_SUFFIXES:
        with nib.openers.ImageOpener(str(path)) as stream:
            return from_nibabel(nib.MGHImage.from_stream(stream.fobj))
    return itk_images.read_with_itk(path)


def _from_metatensor(tensor: Any) -> Stored:
    from adawarp_monai.transforms.metatensors import grid_of

    values = tensor.as_tensor().detach().cpu()
    array = (values.float() if values.is_floating_point() and values.element_size() < 4 else values).numpy()
    if array.ndim > 2 and len(array) == 1:  # LoadImage adds a channel axis only when asked to
        array = array[0]
    elif array.ndim > 4 or (array.ndim == 4 and len(array) < array.shape[-1]):
        raise ValueError(f"its shape is {array.shape}, where one channel and no batch axis is needed")
    probe = type(tensor)(values.new_zeros(1, 1, 1, 1), meta=dict(tensor.meta))
    return Stored(array, grid_of(probe).affine)
