"""Inputs that several test files generate."""

import nibabel as nib
import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from adawarp_monai.geometry.grid import Grid


def oblique_affine(spacing=(1.3, 0.9, 2.1), degrees=(20, -15, 35), origin=(30, -12, 7)):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() @ np.diag(spacing)
    affine[:3, 3] = origin
    return affine


def oblique_grid(shape=(14, 17, 11), **options):
    return Grid(shape, oblique_affine(**options))


def texture(shape, seed=0, width=2.0):
    """Smooth noise in [0, 1]."""
    values = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), width)
    return ((values - values.min()) / np.ptp(values)).astype(np.float32)


def smooth_field(shape, amplitude, seed=0, width=5.0):
    """`(1, ndim, *shape)`, whose largest component is `amplitude` voxels."""
    parts = [texture(shape, [seed, axis], width) * 2 - 1 for axis in range(len(shape))]
    return amplitude * torch.from_numpy(np.stack(parts))[None]


def save_nifti(path, array, affine):
    image = nib.Nifti1Image(np.asarray(array), affine)
    image.set_qform(affine, 1)
    image.set_sform(affine, 1)
    image.to_filename(path)
    return path


def warp_with_itk(moving_path, field_path, nearest=False, fill=0.0):
    """ITK's own reading of a field file and an image, in nibabel's axis order."""
    import itk

    moving = itk.imread(str(moving_path), itk.F)
    dims = moving.GetImageDimension()
    field = itk.imread(str(field_path), itk.Vector[itk.F, dims])
    kind = itk.NearestNeighborInterpolateImageFunction if nearest else itk.LinearInterpolateImageFunction
    warper = itk.WarpImageFilter[type(moving), type(moving), type(field)].New(
        Input=moving, DisplacementField=field, Interpolator=kind.New(moving), EdgePaddingValue=fill
    )
    warper.SetOutputParametersFromImage(field)
    warper.Update()
    return itk.array_from_image(warper.GetOutput()).T


def beating_ring(inner=24.0, outer=33.0, narrowest=17.0):
    """Three frames of a wall that keeps its area as it contracts; the first frame's labels; the last frame's strain."""
    x, y, _ = np.indices((110, 120, 6))
    radius, affine = 1.5 * np.hypot(x - 52.3, y - 61.6), np.diag([1.5, 1.5, 10, 1])

    def frame(squeeze):
        wall, beyond = (np.clip(0.5 + (radius - np.sqrt(edge**2 - squeeze)) / 1.5, 0, 1) for edge in (inner, outer))
        return 400 - 290 * wall - 70 * beyond

    squeeze = inner**2 - narrowest**2
    frames = np.stack([frame(share * squeeze) for share in (0, 0.5, 1)], axis=-1).astype(np.float32)
    labels = np.select([radius < inner, radius < outer], [3, 2]).astype(np.uint8)
    stretch = np.sqrt(1 - squeeze / radius[labels == 2] ** 2)
    truth = {"radial": (1 / stretch).mean() - 1, "circumferential": stretch.mean() - 1}
    return nib.Nifti1Image(frames, affine), nib.Nifti1Image(labels, affine), truth


def root_cause(call, *arguments, **options):
    """MONAI wraps each error in its own."""
    with pytest.raises(Exception) as caught:
        call(*arguments, **options)
    error = caught.value
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error)
