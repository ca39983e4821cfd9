"""An array of any rank as a file holds it, and the checks that make it an `Image`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.io import nifti
from adawarp_monai.io.errors import check_size, describe_shape

_LUMINANCE = np.array([0.2125, 0.7154, 0.0721], np.float32)  # ITK's weights


@dataclass(frozen=True, eq=False)
class Stored:
    """Axes as in NIfTI: space, then time, then a vector's components. `affine` is 4x4, to RAS millimetres."""

    array: np.ndarray
    affine: np.ndarray
    header: Any = None

    def image(self, name: str) -> Image:
        array = self.array
        if array.dtype.names:
            array = luminance(np.stack([array[channel] for channel in "RGB"], axis=-1))
        if array.dtype.kind not in "biuf":
            raise ValueError(f"its values are {array.dtype}, not real numbers. Save their magnitude instead")
        if any(n > 1 for n in array.shape[4:]):
            raise ValueError(
                "it holds a vector at each voxel, where one value is needed. A field goes after `adawarp apply -t`"
            )
        if array.ndim > 3 and array.shape[3] > 1:
            raise ValueError(
                f"it is a series of {array.shape[3]} volumes ({describe_shape(array.shape)}), where one is needed. "
                "Save one of them, for example with nibabel's image.slicer[..., 0], or use `adawarp track` for a cine"
            )
        grid = self.grid()
        header = nifti.header_for(array.shape[:3], self.affine) if self.header is None else self.header
        return Image(array.reshape(grid.shape).astype(array.dtype.newbyteorder("="), copy=False), grid, name, header)

    def grid(self) -> Grid:
        """Two axes, or a single slice in the x-y plane, give a 2D grid at z = 0, as in ITK."""
        shape, linear = self.array.shape[:3], self.affine[:3, :3]
        if sum(n > 1 for n in shape) < 2:
            raise ValueError(f"its shape is {describe_shape(shape)}, but an image has two or three axes")
        lengths = np.linalg.norm(linear, axis=0)
        if not np.isfinite(self.affine).all() or abs(np.linalg.det(linear)) <= 1e-6 * lengths.prod():
            raise ValueError("its affine is singular or not finite, so its voxels have no position. Repair the header")
        if len(shape) == 3 and (shape[2] > 1 or np.abs(linear[2, :2] / lengths[:2]).max() > 1e-6):
            return Grid.of(shape, self.affine)
        return plane_grid(shape, self.affine)


def plane_grid(shape: tuple[int, ...], affine: np.ndarray) -> Grid:
    """The first two axes in the x-y plane, with their spacing kept."""
    spacing, directions = np.linalg.norm(affine[:3, :2], axis=0), affine[:2, :2]
    if abs(np.linalg.det(directions)) <= 1e-6 * spacing.prod():  # edge-on to that plane
        directions = -np.eye(2)
    flat = np.eye(3)
    flat[:2, :2], flat[:2, 2] = directions * spacing / np.linalg.norm(directions, axis=0), affine[:2, 3]
    return Grid.of(shape[:2], flat)


def luminance(colours: np.ndarray) -> np.ndarray:
    """Grey from a last axis of grey and alpha, RGB or RGBA. A picture that is grey already keeps its values."""
    if colours.shape[-1] < 3 or (colours[..., :3] == colours[..., :1]).all():
        return colours[..., 0]
    return colours[..., :3] @ _LUMINANCE


def read_nifti(path: Path) -> Stored:
    header = nifti.read_header(path)
    return _with_nifti_geometry(nifti.read_array(path, header), header)


def from_nibabel(image: Any) -> Stored:
    check_size(image.shape)
    array = np.asarray(image.dataobj)
    if image.affine is None:
        raise ValueError("it has no affine")
    # The header decides, as it would on disk, unless the affine was changed after loading.
    if isinstance(image.header, nib.Nifti1Header) and np.allclose(image.affine, image.header.get_best_affine()):
        return _with_nifti_geometry(array, image.header)
    return Stored(array, image.affine)


def _with_nifti_geometry(array: np.ndarray, header: Any) -> Stored:
    if isinstance(header, nib.Nifti2Header):  # ITK cannot read it
        return Stored(array, header.get_best_affine())
    return Stored(array, nifti.itk_affine(header), header)
