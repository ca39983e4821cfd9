"""DICOM slices assembled into volumes, each slice where it truly lies."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.ndimage import affine_transform

from adawarp_monai.geometry.grid import RAS_TO_LPS
from adawarp_monai.io.dicom import Slice, read_pixels, read_slices
from adawarp_monai.io.errors import check_size
from adawarp_monai.io.volumes import Stored

_SAME_PLACE_MM = 0.01
_TOLERANCE = 0.03  # of a voxel; scanners round positions
_MISSING_RATIO = 1.5  # a gap so much wider than both of its neighbours is a hole, not a change of spacing


def read_volume(path: Path) -> Stored:
    stacks = split_stacks(read_slices(path))
    if len(stacks) > 1:
        raise ValueError(f"it holds several series: {describe(stacks)}. Put the one you want in a folder of its own")
    places = by_place(stacks[0])
    if (count := max(map(len, places))) > 1:
        raise ValueError(
            f"it has up to {count} images at one position, as a cine or a series of several echoes does, where one "
            "volume is needed. Put one volume's files in a folder of their own, or use `adawarp track` for a cine"
        )
    return assemble(places)


def split_stacks(slices: Sequence[Slice]) -> list[list[Slice]]:
    """By series, and within one by orientation and size."""
    stacks: dict[str, list[list[Slice]]] = {}
    for one in slices:
        of_series = stacks.setdefault(one.series.uid, [])
        if (stack := next((stack for stack in of_series if stack[0].parallels(one)), None)) is None:
            of_series.append(stack := [])
        stack.append(one)
    return [stack for of_series in stacks.values() for stack in of_series]


def describe(stacks: Sequence[Sequence[Slice]]) -> str:
    return "; ".join(f"{stack[0].series} ({len(stack)} images)" for stack in stacks)


def by_place(stack: Sequence[Slice]) -> list[list[Slice]]:
    """Slices along their normal, with those at one position together, in order of time."""
    normal = stack[0].normal
    places: list[list[Slice]] = []
    for one in sorted(stack, key=lambda one: one.position @ normal):
        if not places or (one.position - places[-1][0].position) @ normal > _SAME_PLACE_MM:
            places.append([])
        places[-1].append(one)
    return [sorted(place, key=lambda one: one.time) for place in places]


def assemble(places: Sequence[Sequence[Slice]]) -> Stored:
    """`(X, Y, Z, T)`. Tilted or unevenly spaced slices are interpolated onto an even, square grid."""
    first = places[0][0]
    if np.isnan(first.slope):
        raise ValueError("its dose is relative. Export it in Gy")
    axes = np.stack([*first.steps, first.normal], axis=1)
    # In pixels along the first two axes, and in millimetres along the third.
    offsets = np.linalg.solve(axes, np.array([place[0].position - first.position for place in places]).T).T
    heights = offsets[:, 2]
    if first.series.modality != "RTDOSE":
        _check_complete(places, np.diff(heights))
    frames = [place[time] for time in range(len(places[0])) for place in places]
    array = read_pixels(frames).reshape((*first.shape, len(places), -1), order="F")
    step, corner = heights[-1] / (len(places) - 1) if len(places) > 1 else 1.0, np.zeros(3)
    if np.abs(offsets / (1, 1, step) - np.outer(range(len(places)), (0, 0, 1))).max() > _TOLERANCE:
        array, corner, step = _regrid(array, offsets)
        warnings.warn(
            f"The slices of {first.path.parent} are tilted or unevenly spaced. "
            f"They were interpolated onto an even grid with {step:.3g} mm between slices.",
            stacklevel=1,
        )
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes * (1, 1, step), first.position + axes @ corner
    return Stored(array, RAS_TO_LPS @ affine)


def _check_complete(places: Sequence[Sequence[Slice]], gaps: np.ndarray) -> None:
    for index, gap in enumerate(gaps):
        beside = [gaps[other] for other in (index - 1, index + 1) if 0 <= other < len(gaps)]
        if beside and gap > _MISSING_RATIO * max(beside):
            raise ValueError(
                f"slices are missing: {places[index][0].path.name} and {places[index + 1][0].path.name} lie "
                f"{gap:.3g} mm apart, where the spacing is {max(beside):.3g} mm. Export the series again"
            )


def _regrid(array: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The array on a grid that holds every slice at the finest spacing; that grid's corner; and the spacing."""
    heights = offsets[:, 2]
    count = round(heights[-1] / max(np.diff(heights).min(), heights[-1] / (8 * len(heights)))) + 1
    corner = np.floor(offsets.min(axis=0) + _TOLERANCE)
    plane = tuple(array.shape[:2] + np.ceil(offsets.max(axis=0) - corner - _TOLERANCE)[:2].astype(int))
    check_size((*plane, count, array.shape[3]))
    result, background = np.zeros((*plane, count, array.shape[3]), np.float32, order="F"), float(array.min())
    between = np.interp(np.linspace(0, heights[-1], count), heights, range(len(heights)))
    for index, time in np.ndindex(array.shape[2:]):
        shift = (corner - offsets[index])[:2]
        moved = affine_transform(
            array[..., index, time], np.eye(2), shift, plane, float, 1, "grid-constant", background
        )
        for target in np.flatnonzero(np.abs(between - index) < 1):
            result[..., target, time] += moved * (1 - abs(between[target] - index))
    return result, corner, heights[-1] / (count - 1)
