"""Matched keypoints, read and checked."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from adawarp_monai.geometry.image import Image
from adawarp_monai.io.points import Points, Space, read_points

MOST_KEYPOINTS = 100_000
_STRAY = 0.5  # of the image's size: tissue may leave the field of view, but not by this much


@dataclass(frozen=True, eq=False)
class Keypoints:
    """Distinct pairs, `(N, 3)` in RAS mm, sorted. `rows` gives each input row's pair."""

    fixed: np.ndarray
    moving: np.ndarray
    rows: np.ndarray
    paths: tuple[str, ...] = ()

    @classmethod
    def read(cls, fixed: Any, moving: Any, space: Space | None, image: Image, partner: Image | None) -> "Keypoints":
        """`fixed` belongs to `image` and `moving` to `partner`, without which voxel indices count on `image`."""
        if fixed is None or moving is None:
            raise ValueError("Keypoints come in pairs: give both the fixed and the moving ones.")
        paths = tuple(str(source) for source in (fixed, moving) if isinstance(source, str | PathLike))
        names = paths if len(paths) == 2 else ("the fixed set", "the moving set")
        starts, ends = read_points(fixed, image.grid, space), read_points(moving, (partner or image).grid, space)
        if len(starts.ras) != len(ends.ras):
            raise ValueError(
                f"There are {len(starts.ras)} points in {names[0]} and {len(ends.ras)} in {names[1]}. "
                "They must match one to one."
            )
        if len(starts.ras) > MOST_KEYPOINTS:
            raise ValueError(f"There are {len(starts.ras):,} points in {names[0]}; the limit is {MOST_KEYPOINTS:,}.")
        _check_inside(starts, names[0], image, 0)
        if partner is not None or ends.space == "voxel":
            _check_inside(ends, names[1], partner or image, _STRAY)
        pairs, rows = np.unique(np.hstack([starts.ras, ends.ras]).round(6), axis=0, return_inverse=True)
        dims, distinct = image.grid.spatial_dims, len(np.unique(pairs[:, :3], axis=0))
        if distinct <= dims:
            raise ValueError(
                f"Too few points in {names[0]}: a {dims}D field needs {dims + 1} distinct ones, got {distinct}."
            )
        return cls(pairs[:, :3], pairs[:, 3:], rows.ravel(), paths)

    @property
    def spread(self) -> float:
        """The fixed points' root-mean-square distance from their centre."""
        return float(np.sqrt(self.fixed.var(0).sum()))


def _check_inside(points: Points, name: str, image: Image, margin: float) -> None:
    shape = np.array(image.grid.shape)
    beyond = ((np.abs(image.grid.to_indices(points.ras) - (shape - 1) / 2) - 1e-3) / shape - 0.5).max(1)
    outside = np.flatnonzero(beyond > (margin if (beyond > 0).mean() < 0.5 else 0))
    if len(outside):
        where = ", ".join(f"{value:g}" for value in points.coordinates(image.grid)[outside[0]].round(4))
        raise ValueError(
            f"{len(outside)} of the {len(beyond)} points in {name} lie outside {image.name}; the first is point "
            f"{outside[0] + 1}, at ({where}) read as {points.space}. Check --space (space= in Python), and that "
            "voxel indices count from 0."
        )
