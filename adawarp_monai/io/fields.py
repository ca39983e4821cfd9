"""Fields as ITK, ANTs and 3D Slicer hold them: vectors in LPS millimetres on the fixed grid."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import RAS_TO_LPS
from adawarp_monai.geometry.image import Image
from adawarp_monai.io import nifti
from adawarp_monai.io.errors import describe_shape, reading
from adawarp_monai.io.images import ImageSource, origin_of, read_image, read_stored
from adawarp_monai.io.itk_images import itk_geometry
from adawarp_monai.io.volumes import Stored, plane_grid

FAR_MM = 1e6  # where a field sends the voxels at which it is undefined: outside every image
_RAS_VECTORS = 1006  # NIfTI's own intent for displacements, which ITK takes to be in RAS


def read_field(source: ImageSource) -> Field:
    """From ITK's form: a file, or an ITK or nibabel image. Voxels marked undefined map outside every image."""
    return read_field_and_image(source)[0]


def read_field_and_image(source: ImageSource) -> tuple[Field, Image]:
    """The field, and an image on its grid that is 1 where it is defined and can serve as `like`."""
    origin = origin_of(source, "the field")
    with reading(origin):
        return field_of(read_stored(source), str(origin))


def field_of(stored: Stored, name: str) -> tuple[Field, Image]:
    shape, header = stored.array.shape, stored.header
    if len(shape) != 5 or shape[3] != 1 or shape[4] not in (2, 3) or (shape[4] == 2 and shape[2] > 1):
        raise ValueError(
            f"its shape is {describe_shape(shape)}, but a displacement field in ITK's form is X x Y x Z x 1 x 3, "
            "or X x Y x 1 x 1 x 2. Fields of other tools have other units and directions: convert them first"
        )
    grid = stored.grid()
    if shape[4] == 2:
        grid, header = plane_grid(shape, stored.affine), None if header is None else header.copy()
    vectors = stored.array[:, :, :, 0]
    defined = np.broadcast_to(True, grid.shape)
    if not (vectors.min() > -FAR_MM and vectors.max() < FAR_MM):  # ANTs marks with the largest float
        defined = (np.abs(vectors) < FAR_MM).all(axis=-1)
        vectors = np.where(defined[..., None], vectors, FAR_MM)
    if header is not None and header["intent_code"] == _RAS_VECTORS and shape[4] == 3:
        vectors = vectors * RAS_TO_LPS.diagonal()[:3].astype(np.float32)
    if header is not None and shape[4] == 2:
        header["dim"][0] = 2
    return Field.from_lps(vectors, grid), Image(defined, grid, name, header)


def write_field(path: Path, field: Field, like: Image | None = None) -> None:
    """Writes NIfTI-1 of shape `(X, Y, Z, 1, ndim)`. `like` is the fixed image, whose header geometry it repeats."""
    dims, vectors = field.grid.spatial_dims, field.tensor[0].detach().cpu()
    linear = vectors.new_tensor((RAS_TO_LPS @ field.grid.affine)[:dims, :3])

    def slab(row: Tensor, slices: slice) -> Tensor:
        part = vectors[..., slices]
        terms = [part[axis] * weight for axis, weight in enumerate(row) if weight]
        return sum(terms[1:], terms[0])

    # One component of a few slices at a time: the whole field in millimetres would double the memory.
    parts = (slab(row, slices).numpy() for row in linear for slices in nifti.slice_runs(field.grid.shape))
    header = nifti.output_header((*field.grid.shape, 1, dims), np.float32, field.grid, like and like.header)
    header.set_intent("vector")
    nifti.write_parts(path, header, parts)


def field_to_itk(field: Field | Tensor, fixed: ImageSource = None) -> Any:
    """An `itk.Image` of vectors, ready for `itk.DisplacementFieldTransform`.

    A tensor is `(ndim, *spatial)` in voxels, with or without a batch axis of 1. It lies on `fixed`, or else on its own
    `MetaTensor` geometry.
    """
    import itk

    field = as_field(field, fixed)
    dims = field.grid.spatial_dims
    vectors = field.to_lps().transpose(2, 1, 0, 3).reshape(*field.grid.shape[:dims][::-1], dims)
    image = itk.Image[itk.Vector[itk.D, dims], dims].New()  # image_from_array does not take vectors of doubles
    image.SetRegions(field.grid.shape[:dims])
    image.Allocate()
    itk.array_view_from_image(image)[:] = vectors
    origin, spacing, direction = itk_geometry(field.grid)
    image.SetOrigin(origin)
    image.SetSpacing(spacing)
    image.SetDirection(itk.matrix_from_array(direction))
    return image


def field_from_itk(image: Any) -> Tensor:
    """A `MetaTensor` `(ndim, *spatial)` in voxels, from an ITK or SimpleITK image of vectors."""
    from adawarp_monai.transforms.metatensors import to_metatensor

    field = read_field(image)
    return to_metatensor(field.tensor[:, : field.grid.spatial_dims], field.grid, "field")


def as_field(field: Field | Tensor, fixed: ImageSource = None) -> Field:
    if isinstance(field, Field):
        return field
    if fixed is None and not hasattr(field, "affine"):
        raise ValueError("A plain tensor does not say where the field lies. Pass the fixed image too.")
    if fixed is None:
        fixed = field[0, :1] if len(field) == 1 else field[:1]
    return Field.of(field, read_image(fixed, "fixed").grid)
