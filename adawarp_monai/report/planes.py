"""Which slices a report shows, and which way up."""

from dataclasses import dataclass

import numpy as np

from adawarp_monai.geometry.grid import Grid

_PIXELS = 320
_NAMES = ("Sagittal", "Coronal", "Axial")
_OBLIQUE = 0.35  # the sine of about 20 degrees


@dataclass(frozen=True, eq=False)
class Plane:
    """Parallel slices with square pixels. The axes of `grid` are slice, row and column.

    `numbers` counts each slice from 1 along the image's own axis. `sides` gives the patient's directions at the left,
    right, top and bottom of the picture; a 2D image has none.
    """

    name: str
    grid: Grid
    numbers: list[int]
    sides: tuple[str, ...]

    @property
    def middle(self) -> int:
        return len(self.numbers) // 2


def planes(grid: Grid, focus: np.ndarray | None, count: int) -> list[Plane]:
    """Up to `count` slices across each axis, the scan's own slices first, spread over the true voxels of `focus`."""
    shown = [axis for axis in range(3) if min(np.delete(grid.shape, axis)) > 1]
    shown.sort(key=lambda axis: (axis != grid.slice_axis, -axis))
    return [plane(grid, axis, spread(grid, axis, focus, count)) for axis in shown]


def spread(grid: Grid, axis: int, focus: np.ndarray | None, count: int) -> range:
    first, last = 0, grid.shape[axis] - 1
    if last >= count and focus is not None and focus.any():
        first, last = np.flatnonzero(focus.any(tuple({0, 1, 2} - {axis})))[[0, -1]].tolist()
    step = -(-(last - first + 1) // count)
    return range(first + (last - first) % step // 2, last + 1, step)


def plane(grid: Grid, axis: int, slices: range, pixels: int = _PIXELS) -> Plane:
    """As radiologists look: the head or else the front at the top, and the patient's left on the right."""
    directions = grid.affine[:3, :3] / grid.spacing
    normal = int(np.abs(directions[:, axis]).argmax())
    downwards = np.array([0, -1, 0] if normal == 2 else [0, 0, -1]) @ directions
    rightwards = np.array([0, -1, 0] if normal == 0 else [-1, 0, 0]) @ directions
    down, across = sorted({0, 1, 2} - {axis}, key=lambda other: -abs(downwards[other]))
    size = grid.extent[[down, across]].max() / pixels
    step, shape = np.zeros((4, 4)), [len(slices)]
    step[axis, 0], step[axis, 3], step[3, 3] = slices.step, slices.start, 1
    for column, (source, wanted) in enumerate(((down, downwards), (across, rightwards)), start=1):
        shape.append(max(2, round(grid.extent[source] / size)))
        step[source, column] = np.copysign(grid.shape[source] / shape[-1], wanted[source])
        step[source, 3] = (grid.shape[source] - 1 - (shape[-1] - 1) * step[source, column]) / 2
    view, numbers = Grid(tuple(shape), grid.affine @ step), [index + 1 for index in slices]
    if grid.spatial_dims == 2:
        return Plane("Image", view, numbers, ("",) * 4)
    _, bottom, right = (view.affine[:3, :3] / view.spacing).T
    name = _NAMES[normal] if len(_letters(directions[:, axis])) == 1 else f"Oblique {_NAMES[normal].lower()}"
    return Plane(name, view, numbers, tuple(_letters(side) for side in (-right, right, -bottom, bottom)))


def _letters(direction: np.ndarray) -> str:
    """Such as "L", or "LP" for a direction that is mostly left and partly posterior."""
    order = np.argsort(-np.abs(direction))
    return "".join(("RAS" if direction[axis] > 0 else "LPI")[axis] for axis in order if abs(direction[axis]) > _OBLIQUE)
