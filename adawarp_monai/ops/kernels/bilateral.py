# mypy: disable-error-code="no-untyped-def, call-arg, arg-type, attr-defined"
"""Linear splat and slice with a one-channel guide. Each is the other's gradient."""

import functools
from typing import Any

import numpy as np
import torch
from numba import float32, prange
from torch import Tensor

from adawarp_monai.ops.kernels.lanes import accumulate, lanes_for, load, read, store, total, zeros
from adawarp_monai.ops.kernels.runtime import Kernel, allocate, inline, volume_shape, voxel_major


@inline
def _bin(value, bins):
    """The lower bin and the upper bin's share. NaN lands in bin 0 with a NaN share."""
    position = value * float32(bins - 1)
    lower = max(min(int(position) if position > 0 else 0, bins - 2), 0)
    return lower, position - float32(lower)


@inline
def _line(batch, i, j, corner, cells, nodes, shares):
    """One of the four grid lines around an image row: its first cell and its weight."""
    a, b = corner // 2, corner % 2
    first = ((batch * cells[0] + nodes[0, a, i]) * cells[1] + nodes[1, b, j]) * cells[2]
    return first, shares[0, a, i] * shares[1, b, j]


@inline
def _deposit(grid, at, up, low, high, weight):
    accumulate(grid, at, low * weight)
    accumulate(grid, at + up, high * weight)


@Kernel
def _push(grid, values, guide, batches, channels, lanes, shape, cells, bins, nodes, shares):
    up = channels if bins > 1 else 0
    for plane in prange(batches * cells[0]):  # a thread owns a plane of nodes, so sums never race or reorder
        batch, node = np.int64(plane) // cells[0], np.int64(plane) % cells[0]
        for i in range(shape[0]):
            for a in range(2):
                if nodes[0, a, i] != node or shares[0, a, i] == 0:
                    continue
                for j in range(shape[1]):
                    near, near_weight = _line(batch, i, j, 2 * a, cells, nodes, shares)
                    far, far_weight = _line(batch, i, j, 2 * a + 1, cells, nodes, shares)
                    row = ((batch * shape[0] + i) * shape[1] + j) * shape[2]
                    for c in range(0, channels, len(lanes)):
                        for k in range(shape[2]):
                            lower, share = _bin(read(guide, row + k), bins)
                            value = load(values, (row + k) * channels + c, lanes)
                            high = value * share
                            for side in range(2):
                                at, along = (nodes[2, side, k] * bins + lower) * channels + c, shares[2, side, k]
                                _deposit(grid, near * bins * channels + at, up, value - high, high, near_weight * along)
                                _deposit(grid, far * bins * channels + at, up, value - high, high, far_weight * along)


@inline
def _bracket(grid, batch, i, j, k, lower, c, channels, lanes, cells, bins, nodes, shares):
    """The grid interpolated in space at the two bins around a voxel."""
    up = channels if bins > 1 else 0
    low, high = zeros(lanes), zeros(lanes)
    for corner in range(4):
        line, weight = _line(batch, i, j, corner, cells, nodes, shares)
        if weight != 0:
            for side in range(2):
                at = ((line + nodes[2, side, k]) * bins + lower) * channels + c
                low = low + load(grid, at, lanes) * (weight * shares[2, side, k])
                high = high + load(grid, at + up, lanes) * (weight * shares[2, side, k])
    return low, high


@Kernel
def _pull(values, grid, guide, batches, channels, lanes, shape, cells, bins, nodes, shares):
    for task in prange(batches * shape[0] * shape[1]):
        row = np.int64(task)
        batch, i, j = row // (shape[0] * shape[1]), row // shape[1] % shape[0], row % shape[1]
        for c in range(0, channels, len(lanes)):
            for k in range(shape[2]):
                lower, share = _bin(read(guide, row * shape[2] + k), bins)
                low, high = _bracket(grid, batch, i, j, k, lower, c, channels, lanes, cells, bins, nodes, shares)
                store(values, (row * shape[2] + k) * channels + c, low + (high - low) * share)


@Kernel
def _guide_slope(out, values, grid, guide, batches, channels, lanes, shape, cells, bins, nodes, shares):
    for task in prange(batches * shape[0] * shape[1]):
        row = np.int64(task)
        batch, i, j = row // (shape[0] * shape[1]), row // shape[1] % shape[0], row % shape[1]
        for c in range(0, channels, len(lanes)):
            for k in range(shape[2]):
                voxel = row * shape[2] + k
                lower, _ = _bin(read(guide, voxel), bins)
                low, high = _bracket(grid, batch, i, j, k, lower, c, channels, lanes, cells, bins, nodes, shares)
                slope = total((high - low) * load(values, voxel * channels + c, lanes)) * float32(bins - 1)
                store(out, voxel, read(out, voxel) + slope)


@functools.lru_cache(maxsize=64)
def _spatial_neighbours(
    shape: tuple[int, ...], cells: tuple[int, ...], rates: tuple[float, ...]
) -> tuple[np.ndarray, ...]:
    """For each axis and index: the nodes on either side, and their shares."""
    last = np.array(cells)[:, None] - 1
    position = np.minimum(np.arange(max(shape)) / np.array(rates)[:, None], last)
    lower = position.astype(np.int64)
    shares = np.stack([1 - (position - lower), position - lower], axis=1).astype(np.float32)
    return np.stack([lower, np.minimum(lower + 1, last)], axis=1), shares


class _Lattice:
    """One guide's place in one grid, and the three passes over them."""

    def __init__(self, guide: Tensor, channels: int, rates: tuple[float, ...], grid_shape: tuple[int, ...]) -> None:
        self.batch, self.channels, self.spatial, self.grid_shape = len(guide), channels, guide.shape[2:], grid_shape
        shape, cells = volume_shape(self.spatial), volume_shape(grid_shape[:-1])
        nodes, shares = _spatial_neighbours(shape, cells, volume_shape(rates))
        lanes, bins = lanes_for(channels), grid_shape[-1]
        self.layout = voxel_major(guide), self.batch, channels, lanes, shape, cells, bins, nodes, shares

    def push(self, values: np.ndarray) -> Tensor:
        grid, memory = allocate(self.batch, self.channels, self.grid_shape, zeroed=True)
        _push(memory, values, *self.layout)
        return grid

    def pull(self, grid: np.ndarray) -> Tensor:
        values, memory = allocate(self.batch, self.channels, self.spatial)
        _pull(memory, grid, *self.layout)
        return values

    def guide_gradient(self, values: np.ndarray, grid: np.ndarray) -> Tensor:
        gradient, memory = allocate(self.batch, 1, self.spatial, zeroed=True)
        _guide_slope(memory, values, grid, *self.layout)
        return gradient


class FusedSplat(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, guide: Tensor, rates: tuple[float, ...], shape: tuple[int, ...]) -> Tensor:
        ctx.save_for_backward(values, guide)  # the guide too, so that autograd notices a change in place
        ctx.lattice = _Lattice(guide, values.shape[1], rates, shape)
        return ctx.lattice.push(voxel_major(values))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, upstream = ctx.saved_tensors[0], voxel_major(gradient)
        to_values = ctx.lattice.pull(upstream) if ctx.needs_input_grad[0] else None
        to_guide = ctx.lattice.guide_gradient(voxel_major(values), upstream) if ctx.needs_input_grad[1] else None
        return to_values, to_guide, None, None


class FusedSlice(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, grid: Tensor, guide: Tensor, rates: tuple[float, ...]) -> Tensor:
        ctx.save_for_backward(grid, guide)
        ctx.lattice = _Lattice(guide, grid.shape[1], rates, tuple(grid.shape[2:]))
        return ctx.lattice.pull(voxel_major(grid))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        grid, upstream = ctx.saved_tensors[0], voxel_major(gradient)
        to_grid = ctx.lattice.push(upstream) if ctx.needs_input_grad[0] else None
        to_guide = ctx.lattice.guide_gradient(upstream, voxel_major(grid)) if ctx.needs_input_grad[1] else None
        return to_grid, to_guide, None
