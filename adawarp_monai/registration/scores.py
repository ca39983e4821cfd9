"""Scoring a registration against the user's labels and landmarks."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.io.labels import Labels
from adawarp_monai.metrics.overlap import dice_by_label, hd95_by_label

if TYPE_CHECKING:
    from adawarp_monai.registration.result import Result

_SCORED_VOXELS = 1.2e7  # every Learn2Reg task is scored at full size
_SCORES = ("dice_before", "dice_after", "hd95_mm_before", "hd95_mm_after")


def placed(labels: Image, grid: Grid) -> Image:
    """A label map on another grid, by its geometry alone."""
    if labels.grid.matches(grid):
        return labels
    return Field(torch.zeros(1, 3, 1, 1, 1).expand(1, 3, *grid.shape), grid).warp_labels(labels)


def labelled(labels: Labels, grid: Grid) -> np.ndarray:
    """Where on `grid` there is any label."""
    return functools.reduce(np.logical_or, (placed(part, grid).array != 0 for part in labels.maps.values()))


def label_values(labels: Image) -> list[int]:
    flat = labels.array.ravel("K")
    return [int(value) for value in np.unique(flat[flat != 0])]


def label_scores(fixed: Labels | None, moving: Labels | None, field: Field) -> dict[str, Any] | None:
    """Dice and HD95 for each label or structure that both sides have, and their means."""
    if fixed is None or moving is None:
        return None
    grid = field.grid.coarsened(_SCORED_VOXELS)
    field = field if grid is field.grid else field.on(grid)
    spacing = grid.spacing[np.array(grid.shape) > 1].tolist()
    by_label = {}
    for goal, source, values in _shared(fixed, moving):
        target, *found = (
            image.array.squeeze() for image in (placed(goal, grid), placed(source, grid), field.warp_labels(source))
        )
        wanted = list(values.values())
        columns = [dice_by_label(target, array, wanted) for array in found]
        columns += [hd95_by_label(target, array, wanted, spacing) for array in found]
        for name, row in zip(values, np.transpose(columns), strict=True):
            by_label[name] = dict(zip(_SCORES, row, strict=True))
    known = {score: [row[score] for row in by_label.values() if np.isfinite(row[score])] for score in _SCORES}
    means = {score: np.mean(values) if values else None for score, values in known.items()}
    return means | {"by_label": by_label, "scored_shape": grid.shape}


def landmark_scores(result: "Result") -> dict[str, Any] | None:
    """The distance in the moving image from each landmark to its partner."""
    fixed, moving, moved = result.fixed.points, result.moving.points, result.fixed_points_moved
    if fixed is None or moving is None or moved is None:
        return None
    before, after = (np.linalg.norm(points.ras - moving.ras, axis=1) for points in (fixed, moved))
    return {
        "mean_mm_before": before.mean(),
        "mean_mm_after": after.mean(),
        "max_mm_before": before.max(),
        "max_mm_after": after.max(),
        "by_point": [
            {"name": name or str(index + 1), "mm_before": before[index], "mm_after": after[index]}
            for index, name in enumerate(fixed.names)
        ],
    }


def _shared(fixed: Labels, moving: Labels) -> Iterator[tuple[Image, Image, dict[str, int]]]:
    """Pairs of maps, with the name and value of each label that is in both."""
    for name in (name for name in fixed.maps if name in moving.maps):
        pair = fixed.maps[name], moving.maps[name]
        if values := sorted(set(label_values(pair[0])) & set(label_values(pair[1]))):
            yield *pair, {name if fixed.structures else str(value): value for value in values}
