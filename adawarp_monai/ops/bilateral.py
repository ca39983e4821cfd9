"""Splat and slice, Eqs. 3 and 4 of the AdaWarp paper.

A guide is `(B, G, *spatial)` in [0, 1]. A grid is `(B, C, *cells, *bins)`. The voxel at index `x` lies at
`x / rate` among the cells and at `guide * (bins - 1)` among the bins.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from adawarp_monai.ops.kernels.bilateral import FusedSlice, FusedSplat
from adawarp_monai.ops.kernels.runtime import is_eager_cpu, kernels_apply
from adawarp_monai.ops.sampling import Mode
from adawarp_monai.ops.tensors import along, pinned, precise

_ROUNDING = 1e-5  # how far arithmetic may carry a guide past 0 or 1
_EMPTY_WEIGHT = 1e-8
MAX_GRID_VALUES = 2**29  # channels x cells x bins, for each item of a batch: 2 GiB in float32
MAX_GUIDE_CHANNELS = 5  # each one doubles the nodes that a voxel touches


def count_cells(spatial: Sequence[int], rates: Sequence[float]) -> tuple[int, ...]:
    """The fewest nodes that cover every voxel."""
    return tuple(math.ceil((n - 1) / rate) + 1 for n, rate in zip(spatial, rates, strict=True))


def splat(values: Tensor, guide: Tensor, rates: Sequence[float], bins: Sequence[int], mode: Mode = "linear") -> Tensor:
    """The sum, at each node, of the values around it, weighted by the kernel. The adjoint of `slice_grid`."""
    values, guide = precise(values), _checked(guide, len(rates), len(bins))
    if values.shape[0] != guide.shape[0] or values.shape[2:] != guide.shape[2:]:
        raise ValueError(f"Values {tuple(values.shape)} and guide {tuple(guide.shape)} must share batch and grid.")
    shape = (*count_cells(guide.shape[2:], rates), *bins)
    if values.shape[1] * math.prod(shape) > MAX_GRID_VALUES:
        raise ValueError(
            f"A grid of {values.shape[1]} channels, {shape[: len(rates)]} cells and {tuple(bins)} bins is past the "
            f"limit of {MAX_GRID_VALUES:,} values. Raise the spatial rate, or use fewer range bins."
        )
    if mode == "linear" and len(bins) == 1 and kernels_apply(values, guide):
        return FusedSplat.apply(values, guide, tuple(rates), shape)
    values = values.flatten(2)
    grid = values.new_zeros(*values.shape[:2], math.prod(shape))
    for index, weight in _corners(guide, rates, shape, mode):
        grid.scatter_add_(2, index.expand(-1, values.shape[1], -1), (values.unsqueeze(-1) * weight).flatten(2))
    return grid.unflatten(2, shape)


def slice_grid(grid: Tensor, guide: Tensor, rates: Sequence[float], mode: Mode = "linear") -> Tensor:
    """Reads the grid at each of the guide's voxels. `rates` count the guide's voxels to a cell."""
    dims = len(rates)
    grid, guide = precise(grid), _checked(guide, dims, grid.ndim - 2 - dims)
    cells, needed = grid.shape[2 : 2 + dims], count_cells(guide.shape[2:], rates)
    # A finer guide's last voxels may lie past the last node, by less than a cell.
    if grid.shape[0] != guide.shape[0] or any(need > have + 1 for need, have in zip(needed, cells, strict=True)):
        raise ValueError(
            f"A grid of shape {tuple(grid.shape)} does not cover a guide of shape {tuple(guide.shape)} at rate "
            f"{tuple(rates)}. For a guide k times finer than the splatted features, multiply the rate by k."
        )
    if mode == "linear" and guide.shape[1] == 1 and kernels_apply(grid, guide):
        return FusedSlice.apply(grid, guide, tuple(rates))
    nodes, values = grid.flatten(2), grid.new_zeros(())
    for index, weight in _corners(guide, rates, grid.shape[2:], mode):
        shares = nodes.gather(2, index.expand(-1, grid.shape[1], -1)).unflatten(2, weight.shape[2:]) * weight
        values = values + (shares.sum(-1) if shares.shape[-1] > 1 else shares.squeeze(-1))
    return values.unflatten(2, guide.shape[2:])


def normalise(sums: Tensor, weights: Tensor) -> Tensor:
    """Weighted means; zero where nothing was splatted."""
    return sums * weights.clamp_min(_EMPTY_WEIGHT).reciprocal()


def _checked(guide: Tensor, dims: int, channels: int) -> Tensor:
    guide = pinned(precise(guide))
    if guide.ndim != dims + 2 or guide.shape[1] != channels:
        raise ValueError(
            f"Expected a guide (B, {channels}, *spatial) with {dims} axes, got {tuple(guide.shape)}. "
            "range_bins takes one number for each of the guide's channels."
        )
    if channels > MAX_GUIDE_CHANNELS:
        raise ValueError(f"A guide may have at most {MAX_GUIDE_CHANNELS} channels, got {channels}.")
    if not is_eager_cpu(guide):  # raising would stall a GPU and break a compiled graph, so poison the result
        return torch.where((guide < -_ROUNDING) | (guide > 1 + _ROUNDING), torch.nan, guide)
    low, high = (float(bound) for bound in guide.detach().aminmax())
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise ValueError(f"The guide must lie in [0, 1] but spans [{low:g}, {high:g}]. Scale it first.")
    return guide


def _corners(
    guide: Tensor, rates: Sequence[float], shape: Sequence[int], mode: Mode
) -> Iterator[tuple[Tensor, Tensor]]:
    """The corners of each voxel's cell: flat node indices `(B, 1, voxels * k)` and weights `(B, 1, voxels, k)`.

    They come one at a time, to bound memory, but all at once for an exporter, which takes minutes over the loop.
    """
    dims = len(rates)
    coordinates = [
        along(axis, torch.arange(n, device=guide.device, dtype=guide.dtype) / rate, dims)
        for axis, (n, rate) in enumerate(zip(guide.shape[2:], rates, strict=True))
    ] + [guide[:, channel] * (bins - 1) for channel, bins in enumerate(shape[dims:])]
    axes = [_neighbours(c, n, mode) for c, n in zip(coordinates, shape, strict=True)]
    if torch.compiler.is_exporting():
        axes = [[_side_by_side(neighbours, axis, len(axes))] for axis, neighbours in enumerate(axes)]
    voxels = math.prod(guide.shape[2:])
    for corner in itertools.product(*axes):
        index, weight = corner[0]
        for (node, share), n in zip(corner[1:], shape[1:], strict=True):
            index, weight = index * n + node, weight * share
        yield index.flatten(1).unsqueeze(1), weight.reshape(guide.shape[0], 1, voxels, -1)


def _side_by_side(neighbours: list[tuple[Tensor, Tensor]], axis: int, axes: int) -> tuple[Tensor, Tensor]:
    """Nodes and shares with `axes` more axes, stacked along one of them, so that broadcasting gives every corner."""
    nodes, shares = (torch.stack(parts, dim=-1) for parts in zip(*neighbours, strict=True))
    shape = (*nodes.shape[:-1], *[len(neighbours) if other == axis else 1 for other in range(axes)])
    return nodes.reshape(shape), shares.reshape(shape)


def _neighbours(coordinate: Tensor, nodes: int, mode: Mode) -> list[tuple[Tensor, Tensor]]:
    if mode == "nearest" or nodes == 1:
        # Times zero, so that a poisoned guide still shows.
        return [((coordinate + 0.5).floor().long().clamp(0, nodes - 1), 1 + 0 * coordinate)]
    lower = coordinate.floor().long().clamp(0, nodes - 2)
    share = torch.where(coordinate > nodes - 1, 1.0, coordinate - lower)
    return [(lower, 1 - share), (lower + 1, share)]
