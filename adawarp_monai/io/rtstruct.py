"""RTSTRUCT outlines, read with pydicom and filled into masks."""

import itertools
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from adawarp_monai.geometry.grid import RAS_TO_LPS, Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.resampling import resample
from adawarp_monai.io.errors import check_size, reading
from adawarp_monai.io.images import may_be_dicom

_OWN_SPACING_MM = 0.5
_OWN_PIXELS = 512


def find_structure_set(source: Any) -> Path | None:
    """The RTSTRUCT that `source` is, or that the folder `source` holds."""
    if not isinstance(source, str | PathLike) or not may_be_dicom(Path(source)):
        return None
    from adawarp_monai.io.dicom import headers

    with reading(Path(source)):
        found = [file for file, header in headers(Path(source)) if header.get("Modality") == "RTSTRUCT"]
        if len(found) > 1:
            raise ValueError(f"it holds several structure sets: {', '.join(file.name for file in found)}. Pass one")
    return found[0] if found else None


def read_structures(path: Path, reference: Image | None) -> dict[str, Image]:
    """A voxel belongs to a structure if its centre lies inside an odd number of outlines in the nearest plane."""
    with reading(path):
        structures = _read_outlines(path)
        outlines = [outline for group in structures.values() for outline in group]
        axes = _plane_axes(outlines)
        heights = np.unique(np.round([outline.mean(axis=0) @ axes[:, 2] for outline in outlines], 2))
        gaps = np.diff(heights)[np.diff(heights) > 0.05]
        lone = 1.0 if reference is None else float(np.abs(axes[:, 2] @ reference.grid.affine[:3, :3]).max())
        thickness = float(np.median(gaps)) if len(gaps) else lone
        masks = {}
        for name, group in structures.items():
            mask = _draw(group, axes, thickness, reference)
            masks[name] = Image(mask.array, mask.grid, f"{path}: {name}", reference and reference.header)
        if reference is not None and not any(mask.array.any() for mask in masks.values()):
            raise ValueError(f"none of its structures lies inside {reference.name}. It outlines another image")
        return masks


def _read_outlines(path: Path) -> dict[str, list[np.ndarray]]:
    """Closed outlines in RAS, by name. Points and open lines enclose nothing, and are left out."""
    import pydicom

    structures: dict[str, list[np.ndarray]] = {}
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        dataset = pydicom.dcmread(path, force=True)
        if "RTROIObservationsSequence" not in dataset and _cut_short(dataset):
            raise EOFError
        names = {roi.ROINumber: str(roi.get("ROIName") or "") for roi in dataset.get("StructureSetROISequence", ())}
        for roi in dataset.get("ROIContourSequence", ()):
            outlines = [
                np.array(contour.ContourData, float).reshape(-1, 3) @ RAS_TO_LPS[:3, :3]
                for contour in roi.get("ContourSequence", ())
                if contour.ContourGeometricType.startswith("CLOSED") and len(contour.ContourData) >= 9
            ]
            name = names.get(roi.ReferencedROINumber) or f"structure {roi.ReferencedROINumber}"
            if outlines:
                structures[f"{name} ({roi.ReferencedROINumber})" if name in structures else name] = outlines
    if not structures:
        raise ValueError("it holds no closed outlines")
    return structures


def _cut_short(dataset: Any) -> bool:
    """pydicom keeps what there is of a sequence that ends early."""
    raw = dataset.get_item("ROIContourSequence")
    return bool(getattr(raw, "is_raw", False) and len(raw.value or b"") < raw.length < 0xFFFFFFFF)


def _plane_axes(outlines: list[np.ndarray]) -> np.ndarray:
    """Two unit columns in the plane of the outlines, and their normal."""
    centred = np.concatenate([outline - outline.mean(axis=0) for outline in outlines])
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    if np.abs(centred @ normal).max() > 0.5:
        raise ValueError("its outlines do not lie in parallel planes")
    across = np.cross(normal, np.eye(3)[np.abs(normal).argmin()])
    across /= np.linalg.norm(across)
    return np.stack([np.cross(across, normal), across, normal], axis=1)


def _draw(outlines: list[np.ndarray], axes: np.ndarray, thickness: float, reference: Image | None) -> Image:
    if reference is not None:
        rises = np.abs(axes[:, 2] @ reference.grid.affine[:3, :3])
        if np.sort(rises * reference.grid.shape)[1] < thickness / 4:  # its slices are parallel to the outlines
            return _fill(outlines, reference.grid, int(rises.argmax()), thickness)
    own = _fill(outlines, _own_grid(outlines, axes, thickness), 2, thickness)
    if reference is None:
        return own
    drawn = resample(own.tensor, own.grid, reference.grid, mode="nearest", fill=0)
    return Image(drawn[0, 0].numpy().astype(np.uint8), reference.grid)


def _own_grid(outlines: list[np.ndarray], axes: np.ndarray, thickness: float) -> Grid:
    points = np.concatenate(outlines) @ axes
    step = max(_OWN_SPACING_MM, np.ptp(points[:, :2], axis=0).max() / _OWN_PIXELS)
    spacing, affine = np.array([step, step, thickness]), np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes * spacing, axes @ (points.min(axis=0) + spacing * (0.5, 0.5, 0))
    shape = np.round(np.ptp(points, axis=0) / spacing).astype(int) + 1
    check_size(shape)
    return Grid.of(shape, affine)


def _fill(outlines: list[np.ndarray], grid: Grid, axis: int, thickness: float) -> Image:
    """On a grid whose slices along `axis` are parallel to the outlines."""
    mask = np.zeros(grid.shape, np.uint8, order="F")
    slices = np.moveaxis(mask, axis, 0)
    in_voxels = sorted((grid.to_indices(outline) for outline in outlines), key=lambda o: o[:, axis].mean())
    planes = [
        (height, [np.delete(outline, axis, 1) for outline in group])
        for height, group in itertools.groupby(in_voxels, key=lambda o: round(o[:, axis].mean(), 1))
    ]
    heights = np.array([height for height, _ in planes])
    for index, plane in enumerate(slices):
        nearest = np.abs(heights - index).argmin()
        if abs(heights[nearest] - index) <= max(0.5, thickness / 2 / grid.spacing[axis]) + 1e-3:
            plane[:] = _enclosed(planes[nearest][1], plane.shape)
    return Image(mask, grid)


def _enclosed(polygons: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Even-odd filling by rows, so holes stay open. Testing each pixel against each edge takes minutes on a CT."""
    starts, ends = np.concatenate(polygons), np.concatenate([np.roll(polygon, 1, axis=0) for polygon in polygons])
    lines = np.arange(shape[0])[:, None]
    rows, edges = np.nonzero((starts[:, 0] <= lines) != (ends[:, 0] <= lines))
    start, run = starts[edges], (ends - starts)[edges]
    crossings = start[:, 1] + (rows - start[:, 0]) / run[:, 0] * run[:, 1]
    flips = np.zeros((shape[0], shape[1] + 1), np.uint8)
    np.bitwise_xor.at(flips, (rows, np.ceil(crossings).clip(0, shape[1]).astype(int)), 1)
    return np.bitwise_xor.accumulate(flips, axis=1)[:, :-1]
