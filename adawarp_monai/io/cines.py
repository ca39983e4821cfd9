"""Cines: one volume for each moment of a heartbeat."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from adawarp_monai.geometry.image import Image
from adawarp_monai.io import nifti
from adawarp_monai.io.dicom import Series, Slice, read_slices
from adawarp_monai.io.dicom_stacks import assemble, by_place, describe, split_stacks
from adawarp_monai.io.errors import reading
from adawarp_monai.io.images import ImageSource, may_be_dicom, origin_of, read_stored


def read_cine(source: ImageSource, series: str | int | None = None) -> list[Image]:
    """The frames of a 4D image, or of a DICOM cine in trigger order.

    `series` picks a stack in a DICOM folder: a series number, UID or description, or several with commas between.
    """
    origin = origin_of(source, "cine")
    with reading(origin):
        if isinstance(origin, Path) and may_be_dicom(origin):
            stored = assemble(_cine_places(read_slices(origin), series))
        elif series is not None:
            raise ValueError("only a DICOM folder has series to choose from. Leave out --series")
        else:
            stored = read_stored(source)
        if stored.array.ndim < 4 or stored.array.shape[3] < 2:
            raise ValueError("it holds one volume, where a cine has several along its fourth axis")
        frames = np.split(stored.array, stored.array.shape[3], axis=3)
        return [replace(stored, array=frame).image(f"{origin} frame {n}") for n, frame in enumerate(frames, 1)]


def write_cine(path: Path, frames: Sequence[Image], like: Image | None = None) -> None:
    """Writes 4D NIfTI-1. `like` is an input frame on the same grid, whose header geometry the file then repeats."""
    nifti.write_nifti(path, [frame.array for frame in frames], frames[0].grid, (like or frames[0]).header)


def _cine_places(slices: list[Slice], series: str | int | None) -> list[list[Slice]]:
    stacks = available = _cine_stacks(slices)
    if not stacks:
        raise ValueError("it holds no cine: no series has several images at one position")
    if series is not None:
        named = {one.series for one in slices if _is_named(one.series, str(series))}
        if len(named) == 1:  # one slice's series stands for its whole stack
            stacks = [stack for stack in stacks if any(one.series in named for one in stack)]
        else:
            stacks = _cine_stacks([one for one in slices if one.series in named])
    if len(stacks) != 1:
        problem = "it holds several cines" if stacks else f"it holds no cine in series {series}"
        raise ValueError(f"{problem}. Choose with --series (series= in Python) from: {describe(stacks or available)}")
    places = by_place(stacks[0])
    for place in places:
        if len(repeats := sorted({one.series.number for one in place})) > 1:
            raise ValueError(
                f"series {' and '.join(repeats)} show the same slice. List those to use with --series, as in 5,6,8"
            )
        if len(place) != len(places[0]):
            raise ValueError(
                f"frames are missing: the slice of {place[0].path.name} has {len(place)}, "
                f"and that of {places[0][0].path.name} has {len(places[0])}. Export the cine again"
            )
    return places


def _cine_stacks(slices: list[Slice]) -> list[list[Slice]]:
    """Stacks with several frames. Parallel series of one slice each make one stack."""
    whole: list[list[Slice]] = []
    single: list[list[Slice]] = []
    for stack in split_stacks(slices):
        places = len(by_place(stack))
        if places == len(stack):
            continue
        if places > 1:
            whole.append(stack)
        elif joined := next((other for other in single if other[0].parallels(stack[0])), None):
            joined.extend(stack)
        else:
            single.append(stack)
    return whole + single


def _is_named(series: Series, choice: str) -> bool:
    names = {name.strip().casefold() for name in (choice, *choice.split(","))} - {""}
    return bool(names & {series.number, series.uid, series.description.casefold()})
