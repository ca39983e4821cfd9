"""ITK's transform files: `.tfm`, `.txt`, `.mat` and `.h5`. Like fields, they map fixed points to moving points."""

import shutil
import tempfile
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from adawarp_monai.geometry.grid import RAS_TO_LPS
from adawarp_monai.io.errors import reading
from adawarp_monai.io.itk_images import from_itk
from adawarp_monai.io.volumes import Stored

SUFFIXES = (".tfm", ".txt", ".mat", ".h5", ".hdf5")
_SAMPLES_PER_KNOT = 16


def read_affine(path: str | PathLike[str]) -> np.ndarray:
    """4x4 in RAS millimetres. A 2D transform leaves z alone."""
    matrix = np.eye(4)
    with reading(Path(path)):
        for stage in read_stages(Path(path))[0]:
            if isinstance(stage, Stored):
                raise ValueError("it holds a deformable transform, where a rigid or affine one is needed")
            matrix = stage @ matrix
    return matrix


def write_affine(path: Path, matrix_ras: np.ndarray, spatial_dims: int) -> None:
    dims, lps = spatial_dims, RAS_TO_LPS @ np.asarray(matrix_ras, np.float64) @ RAS_TO_LPS
    parameters = [*lps[:dims, :dims].ravel().tolist(), *lps[:dims, 3].tolist()]
    path.write_text(
        "#Insight Transform File V1.0\n#Transform 0\n"
        f"Transform: AffineTransform_double_{dims}_{dims}\n"
        f"Parameters: {' '.join(map(repr, parameters))}\n"
        f"FixedParameters:{' 0' * dims}\n",
        "ascii",
    )


def read_stages(path: Path) -> tuple[list[np.ndarray | Stored], int]:
    """Matrices in RAS and displacement fields, in the order that a fixed point meets them; and the number of axes."""
    import SimpleITK as sitk

    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"an ITK transform file ends in one of {', '.join(SUFFIXES)}")
    try:
        with tempfile.TemporaryDirectory() as folder:  # ITK knows only lower-case suffixes
            known = path if path.suffix.islower() else shutil.copyfile(path, Path(folder, path.name.lower()))
            transform = sitk.ReadTransform(str(known))
    except RuntimeError as error:
        raise ValueError(
            "it is not an ITK transform, or is truncated. FSL matrices and elastix parameter files need converting"
        ) from error
    return list(_stages(transform.Downcast())), transform.GetDimension()


def _stages(transform: Any) -> Iterator[np.ndarray | Stored]:
    import SimpleITK as sitk

    if isinstance(transform, sitk.CompositeTransform):
        for index in reversed(range(transform.GetNumberOfTransforms())):  # ITK applies the last one first
            yield from _stages(transform.GetNthTransform(index).Downcast())
    elif transform.IsLinear():
        yield _matrix(transform)
    elif isinstance(transform, sitk.DisplacementFieldTransform):
        yield from_itk(transform.GetDisplacementField())
    elif isinstance(transform, sitk.BSplineTransform):
        extent = np.array(transform.GetTransformDomainPhysicalDimensions())
        size = np.clip(np.array(transform.GetTransformDomainMeshSize()) * _SAMPLES_PER_KNOT, 64, 256)
        origin, direction = transform.GetTransformDomainOrigin(), transform.GetTransformDomainDirection()
        # The outermost samples lie a hair inside the domain, since ITK gives no motion outside it.
        first = origin + np.reshape(direction, (len(size), -1)) @ (extent * 1e-6)
        spacing = extent * (1 - 2e-6) / (size - 1)
        yield from_itk(
            sitk.TransformToDisplacementField(
                transform, sitk.sitkVectorFloat32, size.tolist(), first.tolist(), spacing.tolist(), direction
            )
        )
    else:
        raise ValueError(f"its {transform.GetName()} is not supported. Save it as a displacement field")


def _matrix(transform: Any) -> np.ndarray:
    dims, lps = transform.GetDimension(), np.eye(4)
    offset, *ends = (np.array(transform.TransformPoint(point.tolist())) for point in np.eye(dims + 1, dims, k=-1))
    lps[:dims, :dims], lps[:dims, 3] = (np.array(ends) - offset).T, offset
    if not np.isfinite(lps).all() or abs(np.linalg.det(lps)) < 1e-9:
        raise ValueError("its matrix is singular or not finite")
    return RAS_TO_LPS @ lps @ RAS_TO_LPS
