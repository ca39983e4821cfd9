"""NIfTI through nibabel, with the geometry that ITK would give it."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from numpy.typing import DTypeLike

from adawarp_monai.geometry.grid import RAS_TO_LPS, Grid
from adawarp_monai.io.errors import check_size

_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by xyzt_units code; any other code means millimetres
_GEOMETRY_KEYS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "xyzt_units"),
)
_SCANNER_FRAME = 1
_READ_BYTES = 1 << 22


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def _open(path: Path, mode: str) -> Any:
    return igzip.open(path, mode, compresslevel=1) if path.suffix.lower() == ".gz" else path.open(mode)


def read_header(path: Path) -> Any:
    with _open(path, "rb") as stream:
        block = stream.read(nib.Nifti2Header.sizeof_hdr)
    for kind in (nib.Nifti2Header, nib.Nifti1Header):
        if kind.may_contain_header(block):
            return kind(block[: kind.sizeof_hdr], check=False)
    raise ValueError("it has no NIfTI header")


def read_array(path: Path, header: Any) -> np.ndarray:
    """The voxels in this machine's byte order, with the header's scaling applied."""
    shape = header.get_data_shape()
    check_size(shape, components=3 if len(shape) == 5 else 1)
    try:
        dtype = header.get_data_dtype()
    except KeyError:
        raise ValueError(f"its header gives the unknown data type {header['datatype']}") from None
    raw = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)  # pages are taken only as data arrives
    with _open(path, "rb") as stream:
        stream.seek(max(int(header["vox_offset"]), header.single_vox_offset))
        for start in range(0, len(raw), _READ_BYTES):
            part = raw[start : start + _READ_BYTES]
            if stream.readinto(part) < len(part):
                raise EOFError
        stream.read(1)  # reaching the end makes gzip verify its checksum
    array = raw.view(dtype).reshape(shape, order="F").astype(dtype.newbyteorder("="), copy=False)
    slope, intercept = float(header["scl_slope"]), float(np.nan_to_num(header["scl_inter"], posinf=0, neginf=0))
    if slope == 0 or not math.isfinite(slope) or (slope, intercept) == (1, 0) or dtype.names:
        return array
    return array.astype(np.promote_types(dtype, np.float32)) * slope + intercept


def itk_affine(header: Any) -> np.ndarray:
    """Chooses among sform, qform and pixdim as ITK does. The spacing always comes from pixdim."""
    dims = min(3, len(header.get_data_shape()))
    steps = np.ones(3)
    steps[:dims] = np.where(header["pixdim"][1 : dims + 1] == 0, 1, header["pixdim"][1 : dims + 1])
    has_qform, has_sform, sform = header["qform_code"] > 0, header["sform_code"] > 0, header.get_sform()
    if has_sform and _is_rigid(sform) and (not has_qform or header["sform_code"] == _SCANNER_FRAME):
        chosen = sform
    elif has_qform:
        unscaled = header.copy()
        unscaled["pixdim"][:4] = [-1 if header["pixdim"][0] < 0 else 1, 1, 1, 1]
        chosen = unscaled.get_qform()
    elif has_sform:  # sheared or singular: ITK cannot read it, so nibabel's reading stands
        return sform
    else:
        chosen = RAS_TO_LPS
    affine = chosen.copy()
    affine[:3, :3] *= steps / np.linalg.norm(chosen[:3, :3], axis=0)
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)
    return affine


def _is_rigid(affine: np.ndarray, tolerance: float = 1e-4) -> bool:
    lengths = np.linalg.norm(affine[:3, :3], axis=0)
    if not (np.isfinite(affine).all() and lengths.all()):
        return False
    directions = affine[:3, :3] / lengths
    return np.allclose(directions @ directions.T, np.eye(3), atol=tolerance, rtol=0)


def header_for(shape: Sequence[int], affine: np.ndarray) -> Any:
    """A NIfTI-1 header that ITK and nibabel both place at `affine`."""
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header.set_sform(affine, _SCANNER_FRAME)
    # Directions rounded in a text header are too skewed for ITK to take the sform. It then needs the qform.
    header.set_qform(affine, _SCANNER_FRAME if _is_rigid(affine, tolerance=5e-3) else 0)
    header.set_xyzt_units("mm")
    return header


def output_header(shape: Sequence[int], dtype: DTypeLike, grid: Grid, like: Any = None) -> Any:
    """With the header `like`, its geometry is repeated to the letter, contradictions included, so that every reader
    places the two files alike.
    """
    like = header_for(grid.shape, grid.affine) if like is None else like
    header = nib.Nifti1Header()
    for key in _GEOMETRY_KEYS:
        header[key] = like[key]
    header.set_data_dtype({"bool": np.uint8, "float16": np.float32}.get(np.dtype(dtype).name, dtype))
    header.set_data_shape(shape)
    header["pixdim"][:5] = like["pixdim"][:5]
    return header


def write_nifti(path: Path, arrays: Sequence[np.ndarray], grid: Grid, like: Any = None) -> None:
    """Writes one array, or several as the frames of a series."""
    shape = arrays[0].shape if len(arrays) == 1 else (*grid.shape, len(arrays))
    header = output_header(shape, np.result_type(*{array.dtype for array in arrays}), grid, like)
    write_parts(path, header, (array[..., run] for array in arrays for run in slice_runs(array.shape)))


def slice_runs(shape: Sequence[int]) -> list[slice]:
    """The last axis, a few slices at a time: a whole copy in the file's order would double the memory."""
    step = max(16, (1 << 22) // math.prod(shape[:-1]))
    return [slice(start, start + step) for start in range(0, shape[-1], step)]


def write_parts(path: Path, header: Any, parts: Iterable[np.ndarray]) -> None:
    """Writes NIfTI-1 from consecutive runs of slices."""
    dtype = header.get_data_dtype()
    with _open(path, "wb") as stream:
        header.write_to(stream)
        stream.write(bytes(int(header["vox_offset"]) - stream.tell()))
        for part in parts:
            in_order = np.empty(part.shape[::-1], dtype)
            for row in range(part.shape[1]):  # plane by plane, the transposition stays in the cache
                in_order.T[:, row] = part[:, row]
            stream.write(in_order.data.cast("B"))
