# mypy: disable-error-code="no-untyped-def, call-arg, arg-type, attr-defined"
"""Linear sampling at `matrix @ x + field(x)`, with its gradients."""

from typing import Any

import numpy as np
import torch
from numba import float32, int32, prange
from torch import Tensor

from adawarp_monai.ops.kernels.lanes import accumulate, lanes_for, load, read, store, total, zeros
from adawarp_monai.ops.kernels.runtime import Kernel, allocate, inline, volume_shape, voxel_major

_ROWS_PER_TASK = 32


@inline
def _locate_row(row, shape, extent, matrix, field, strides, border, nodes, weights):
    """For each axis and each voxel of an output row: its two neighbours, their weights and the weights' slopes.

    Kept apart from the gathering so that this loop vectorises.
    """
    batch, i, j, length = row // (shape[0] * shape[1]), row // shape[1] % shape[0], row % shape[1], shape[2]
    for axis in range(3):
        start = float32(matrix[axis, 0] * i + matrix[axis, 1] * j + matrix[axis, 3])
        step, last = float32(matrix[axis, 2]), float32(extent[axis] - 1)
        lowest, highest = (float32(0), last) if border else (float32(-2), last + float32(2))
        first = batch * strides[0] + axis * strides[1] + (i * shape[1] + j) * length * strides[2]
        for k in range(length):
            weights[axis, 0, k] = read(field, first + k * strides[2])
        for k in range(length):
            position = start + step * float32(int32(k)) + weights[axis, 0, k]
            held = position if position > lowest else lowest
            held = held if held < highest else highest
            below = np.floor(held)
            share = held - below if position == position else position
            low_seen = float32(1) if (below >= 0) & (below <= last) else float32(0)
            high_seen = float32(1) if (below >= -1) & (below < last) else float32(0)
            free = float32(1) if (position > lowest) & (position < highest) else float32(0)
            nodes[axis, 0, k] = int32(min(max(below, float32(0)), last))
            nodes[axis, 1, k] = int32(min(max(below + float32(1), float32(0)), last))
            weights[axis, 0, k] = (float32(1) - share) * low_seen
            weights[axis, 1, k] = share * high_seen
            weights[axis, 2, k] = -low_seen * free
            weights[axis, 3, k] = high_seen * free
    return batch


@inline
def _row_tables(length):
    return np.empty((3, 2, length), np.int32), np.empty((3, 4, length), np.float32)


@inline
def _line(batch, extent, nodes, a, b, k):
    return ((batch * extent[0] + nodes[0, a, k]) * extent[1] + nodes[1, b, k]) * extent[2]


@Kernel
def _gather(out, source, rows, channels, lanes, shape, extent, matrix, field, strides, border):
    for task in prange(-(-rows // _ROWS_PER_TASK)):
        nodes, weights = _row_tables(shape[2])
        for row in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, rows)):
            batch = _locate_row(row, shape, extent, matrix, field, strides, border, nodes, weights)
            for c in range(0, channels, len(lanes)):
                for k in range(shape[2]):
                    value = zeros(lanes)
                    for a in range(2):
                        for b in range(2):
                            line = _line(batch, extent, nodes, a, b, k)
                            low = load(source, (line + nodes[2, 0, k]) * channels + c, lanes) * weights[2, 0, k]
                            high = load(source, (line + nodes[2, 1, k]) * channels + c, lanes) * weights[2, 1, k]
                            value = value + (low + high) * (weights[0, a, k] * weights[1, b, k])
                    store(out, (row * shape[2] + k) * channels + c, value)


@inline
def _value_and_slopes(source, batch, extent, nodes, weights, k, c, channels, lanes):
    value, along0, along1, along2 = zeros(lanes), zeros(lanes), zeros(lanes), zeros(lanes)
    for a in range(2):
        for b in range(2):
            line = _line(batch, extent, nodes, a, b, k)
            low = load(source, (line + nodes[2, 0, k]) * channels + c, lanes)
            high = load(source, (line + nodes[2, 1, k]) * channels + c, lanes)
            level, weight = low * weights[2, 0, k] + high * weights[2, 1, k], weights[0, a, k] * weights[1, b, k]
            value = value + level * weight
            along0 = along0 + level * (weights[0, 2 + a, k] * weights[1, b, k])
            along1 = along1 + level * (weights[0, a, k] * weights[1, 2 + b, k])
            along2 = along2 + (low * weights[2, 2, k] + high * weights[2, 3, k]) * weight
    return value, along0, along1, along2


@Kernel
def _field_gradient(out, errors, source, upstream, rows, channels, lanes, shape, extent, matrix, field, strides, border):
    """If `errors` has room, `upstream` is a target: the gradient is that of half the squared error, which is kept too."""
    for task in prange(-(-rows // _ROWS_PER_TASK)):
        nodes, weights = _row_tables(shape[2])
        for row in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, rows)):
            batch = _locate_row(row, shape, extent, matrix, field, strides, border, nodes, weights)
            for c in range(0, channels, len(lanes)):
                for k in range(shape[2]):
                    voxel = row * shape[2] + k
                    value, d0, d1, d2 = _value_and_slopes(source, batch, extent, nodes, weights, k, c, channels, lanes)
                    incoming = load(upstream, voxel * channels + c, lanes)
                    if len(errors):
                        incoming = value - incoming
                        store(errors, voxel, read(errors, voxel) + total(incoming * incoming) * float32(0.5))
                    store(out, 3 * voxel, read(out, 3 * voxel) + total(d0 * incoming))
                    store(out, 3 * voxel + 1, read(out, 3 * voxel + 1) + total(d1 * incoming))
                    store(out, 3 * voxel + 2, read(out, 3 * voxel + 2) + total(d2 * incoming))


@Kernel
def _scatter(out, upstream, rows, channels, lanes, shape, extent, matrix, field, strides, border):
    rows_per_item = shape[0] * shape[1]
    for item in prange(rows // rows_per_item):  # one thread an item: any two rows may write to the same voxel
        nodes, weights = _row_tables(shape[2])
        for row in range(item * rows_per_item, (item + 1) * rows_per_item):
            batch = _locate_row(row, shape, extent, matrix, field, strides, border, nodes, weights)
            for c in range(0, channels, len(lanes)):
                for k in range(shape[2]):
                    incoming = load(upstream, (row * shape[2] + k) * channels + c, lanes)
                    for a in range(2):
                        for b in range(2):
                            line = _line(batch, extent, nodes, a, b, k)
                            share = incoming * (weights[0, a, k] * weights[1, b, k])
                            accumulate(out, (line + nodes[2, 0, k]) * channels + c, share * weights[2, 0, k])
                            accumulate(out, (line + nodes[2, 1, k]) * channels + c, share * weights[2, 1, k])


def _flat_field(field: Tensor | None) -> tuple[np.ndarray, tuple[int, int, int]]:
    """The field's memory, and its strides between items, components and voxels."""
    if field is None:
        return np.zeros(1, np.float32), (0, 0, 0)
    field = field.detach().float()
    if field.shape[1] == 2:
        field = torch.cat([torch.zeros_like(field[:, :1]), field], dim=1)
    voxels = field[0, 0].numel()
    if field.is_contiguous():
        return field.numpy().reshape(-1), (3 * voxels, voxels, 1)
    return voxel_major(field), (3 * voxels, 1, 3)


def _layout(
    source: Tensor, field: Tensor | None, matrix: np.ndarray, shape: tuple[int, ...], border: bool
) -> tuple[Any, ...]:
    """The arguments that the three kernels share."""
    (batch, channels), volume, dims = source.shape[:2], volume_shape(shape), len(shape)
    full = np.zeros((3, 4))
    full[3 - dims :, 3 - dims :] = matrix[:dims]
    rows, extent = batch * volume[0] * volume[1], volume_shape(source.shape[2:])
    return rows, channels, lanes_for(channels), volume, extent, full, *_flat_field(field), border


def fused_mismatch(fixed: Tensor, moving: Tensor, field: Tensor | None, matrix: np.ndarray) -> tuple[Tensor, Tensor]:
    shape = fixed.shape[2:]
    errors, error_memory = allocate(len(fixed), 1, shape, zeroed=True)
    gradient, memory = allocate(len(fixed), 3, shape, zeroed=True)
    layout = _layout(moving, field, matrix, shape, True)
    _field_gradient(memory, error_memory, voxel_major(moving), voxel_major(fixed), *layout)
    return errors, gradient[:, 3 - len(shape) :]


class FusedSample(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, source: Tensor, field: Tensor | None, matrix: np.ndarray, shape: tuple[int, ...], border: bool
    ) -> Tensor:
        ctx.save_for_backward(source, field)
        ctx.geometry = matrix, shape, border
        result, memory = allocate(source.shape[0], source.shape[1], shape)
        _gather(memory, voxel_major(source), *_layout(source, field, *ctx.geometry))
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        source, field = ctx.saved_tensors
        upstream, layout = voxel_major(gradient), _layout(source, field, *ctx.geometry)
        to_source = to_field = None
        if ctx.needs_input_grad[0]:
            to_source, memory = allocate(source.shape[0], source.shape[1], source.shape[2:], zeroed=True)
            _scatter(memory, upstream, *layout)
        if ctx.needs_input_grad[1]:
            to_field, memory = allocate(field.shape[0], 3, field.shape[2:], zeroed=True)
            _field_gradient(memory, np.empty(0, np.float32), voxel_major(source), upstream, *layout)
            to_field = to_field[:, 3 - field.shape[1] :]
        return to_source, to_field, None, None, None
