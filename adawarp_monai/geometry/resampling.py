"""Carrying values from one grid to another."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.ops.sampling import Mode, positions, sample
from adawarp_monai.ops.tensors import channels_last

_SLAB_VOXELS = 1 << 21


def resample(
    values: Tensor,
    source: Grid,
    target: Grid,
    field: Tensor | None = None,
    mode: Mode = "linear",
    fill: float | None = None,
) -> Tensor:
    """Values `(B, C, *source.shape)` on `target`, through an optional field in `target`'s voxels.

    As in ITK, an image reaches half a voxel past its outermost centres. Beyond that the result is `fill`, or the
    nearest edge value if `fill` is None.
    """
    matrix = target.indices_in(source)
    covered = fill is None or (field is None and _covers(source, target, matrix))
    if covered and field is None and mode == "linear":
        return sample(values, matrix=matrix, shape=target.shape)
    values = channels_last(values.float()) if mode == "linear" else values.contiguous()
    result = values.new_empty(*values.shape[:2], *target.shape)
    for rows, slab in slabs(target):
        shift = None if field is None else map_vectors(field[:, :, rows], matrix)
        matrix = slab.indices_in(source)
        part = sample(values, shift, matrix, slab.shape, mode)
        if fill is not None and not covered:
            inside = torch.ones((), dtype=torch.bool, device=values.device)
            for position, n in zip(positions(shift, matrix, slab.shape, part), source.shape, strict=True):
                inside = inside & (position >= -0.5) & (position < n - 0.5)
            part = torch.where(inside.unsqueeze(-4), part, part.new_full((), fill))
        result[:, :, rows] = part
    return result


def slabs(grid: Grid) -> Iterator[tuple[slice, Grid]]:
    """The grid in pieces along its first axis, so that temporaries stay small on a large scan."""
    rows = max(1, _SLAB_VOXELS // math.prod(grid.shape[1:]))
    for start in range(0, grid.shape[0], rows):
        count = min(rows, grid.shape[0] - start)
        yield slice(start, start + count), grid.window((start, 0, 0), (count, *grid.shape[1:]))


def map_vectors(vectors: Tensor, matrix: np.ndarray) -> Tensor:
    """The linear part of `matrix` applied to each vector of `(B, 3, *spatial)`."""
    if np.array_equal(matrix[:3, :3], np.eye(3)):
        return vectors
    linear = torch.as_tensor(matrix[:3, :3].T.copy(), dtype=vectors.dtype, device=vectors.device)
    return (vectors.movedim(1, -1).contiguous() @ linear).movedim(-1, 1)


def _covers(source: Grid, target: Grid, matrix: np.ndarray) -> bool:
    corners = np.array(list(itertools.product(*((0, n - 1) for n in target.shape)))) @ matrix[:3, :3].T + matrix[:3, 3]
    return bool(((corners >= -0.5) & (corners < np.array(source.shape) - 0.5)).all())
