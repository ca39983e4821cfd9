"""NIfTI through nibabel, with the geometry that ITK would give it."""

import math
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip

from adawarp_monai.geometry.grid import RAS_TO_LPS, Grid

_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by xyzt_units code; any other code means millimetres
_GEOMETRY_KEYS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z"),
)
_SCANNER_FRAME = 1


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
    """The voxels with the header's scaling applied."""
    with _open(path, "rb") as stream:
        array = np.asarray(nib.arrayproxy.ArrayProxy(stream, header, mmap=False))
        stream.read(1)  # reaching the end makes gzip verify its checksum
    return array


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


def _is_rigid(affine: np.ndarray) -> bool:
    lengths = np.linalg.norm(affine[:3, :3], axis=0)
    if not (np.isfinite(affine).all() and lengths.all()):
        return False
    directions = affine[:3, :3] / lengths
    return np.allclose(directions @ directions.T, np.eye(3), atol=1e-4, rtol=0)


def write_nifti(path: Path, array: np.ndarray, grid: Grid, like: Any = None, intent: str = "none") -> None:
    """Writes NIfTI-1. With the header `like`, its geometry is repeated to the letter, contradictions included,
    so that every reader places the two files alike.
    """
    header = nib.Nifti1Header()
    if like is None:
        header.set_sform(grid.affine, _SCANNER_FRAME)
        header.set_qform(grid.affine, _SCANNER_FRAME if _is_rigid(grid.affine) else 0)
        header.set_xyzt_units("mm")
    else:
        for key in (*_GEOMETRY_KEYS, "xyzt_units"):
            header[key] = like[key]
    spacing = (header if like is None else like)["pixdim"][:4].copy()
    array = array.view(np.uint8) if array.dtype == bool else array
    header.set_data_dtype(array.dtype)
    header.set_data_shape(array.shape)
    header["pixdim"][:4] = spacing
    header.set_intent(intent)
    with _open(path, "wb") as stream:
        header.write_to(stream)
        stream.write(bytes(int(header["vox_offset"]) - stream.tell()))
        _write_voxels(stream, array.astype(header.get_data_dtype(), copy=False))


def _write_voxels(stream: Any, array: np.ndarray) -> None:
    """Writes in Fortran order, a few slices at a time: a whole transposed copy would double the memory."""
    if array.ndim > 3:
        for index in range(array.shape[-1]):
            _write_voxels(stream, array[..., index])
        return
    step = max(16, (1 << 22) // math.prod(array.shape[:-1]))
    for start in range(0, array.shape[-1], step):
        stream.write(np.ascontiguousarray(array[..., start : start + step]).tobytes(order="F"))
