# mypy: disable-error-code="no-untyped-def, call-arg, arg-type, attr-defined"
"""Linear sampling at `matrix @ x + field(x)`, with its gradients."""

from typing import Any

import numpy as np
import torch
from numba import float32, int32, prange, uint64
from torch import Tensor

from adawarp_monai.ops.kernels.lanes import accumulate, lanes_for, load, read, store, total, zeros
from adawarp_monai.ops.kernels.runtime import Kernel, allocate, inline, volume_shape, voxel_major

_BLOCK = 208  # voxels located at once; not a power of two, which would crowd the tables into a few cache sets
_BLOCKS_PER_TASK = 8
_TASK = _BLOCK * _BLOCKS_PER_TASK


@inline
def _new_tables():
    """For each axis and voxel: the offsets of its two neighbours; their weights, and the weights' slopes."""
    return np.empty((3, 2, _BLOCK), np.int32), np.empty((3, 4, _BLOCK), np.float32)


@inline
def _locate(batch, first, count, shape, extent, matrix, field, strides, border, nodes, weights):
    """Fills the tables for `count` voxels of one item. Kept apart from the gathering so that it vectorises."""
    i, j, k, done = first // (shape[1] * shape[2]), first // shape[2] % shape[1], first % shape[2], 0
    steps = float32(matrix[0, 2]), float32(matrix[1, 2]), float32(matrix[2, 2])
    while done < count:
        starts = (
            float32(matrix[0, 0] * i + matrix[0, 1] * j + matrix[0, 3]),
            float32(matrix[1, 0] * i + matrix[1, 1] * j + matrix[1, 3]),
            float32(matrix[2, 0] * i + matrix[2, 1] * j + matrix[2, 3]),
        )
        run, along = min(shape[2] - k, count - done), float32(k)
        for n in range(done, done + run):
            at = batch * strides[0] + (first + n) * strides[2]
            for axis in range(3):
                store(
                    weights,
                    4 * axis * _BLOCK + n,
                    starts[axis] + steps[axis] * along + read(field, at + axis * strides[1]),
                )
            along += float32(1)
        done, k = done + run, 0
        i, j = (i, j + 1) if j + 1 < shape[1] else (i + 1, 0)
    for axis in range(3):
        last, stride = float32(extent[axis] - 1), int32((extent[1] * extent[2], extent[2], 1)[axis])
        lowest, highest = (float32(0), last) if border else (float32(-2), last + float32(2))
        for n in range(count):
            position = weights[axis, 0, n]
            held = position if position > lowest else lowest
            held = held if held < highest else highest
            below = np.floor(held)
            share = held - below if position == position else position
            low_seen = float32(1) if (below >= 0) & (below <= last) else float32(0)
            high_seen = float32(1) if (below >= -1) & (below < last) else float32(0)
            free = float32(1) if (position > lowest) & (position < highest) else float32(0)
            nodes[axis, 0, n] = int32(min(max(below, float32(0)), last)) * stride
            nodes[axis, 1, n] = int32(min(max(below + float32(1), float32(0)), last)) * stride
            weights[axis, 0, n] = (float32(1) - share) * low_seen
            weights[axis, 1, n] = share * high_seen
            weights[axis, 2, n] = -low_seen * free
            weights[axis, 3, n] = high_seen * free


@inline
def _ends(origin, nodes, a, b, n, channels):
    """Where the two voxels of one of the four lines around a sample lie in memory."""
    line = origin + (nodes[0, a, n] + nodes[1, b, n]) * channels
    return line + nodes[2, 0, n] * channels, line + nodes[2, 1, n] * channels


@Kernel
def _gather(out, source, batches, channels, lanes, shape, extent, matrix, field, strides, border):
    voxels, size = shape[0] * shape[1] * shape[2], extent[0] * extent[1] * extent[2]
    tasks = -(-voxels // _TASK)
    for task in prange(batches * tasks):
        nodes, weights = _new_tables()
        batch, start = np.int64(task) // tasks, np.int64(task) % tasks * _TASK
        for first in range(start, min(start + _TASK, voxels), _BLOCK):
            count = min(_BLOCK, voxels - first)
            _locate(batch, first, count, shape, extent, matrix, field, strides, border, nodes, weights)
            for c in range(0, channels, len(lanes)):
                for n in range(uint64(count)):
                    value = zeros(lanes)
                    for a in range(2):
                        for b in range(2):
                            low, high = _ends(batch * size * channels + c, nodes, a, b, n, channels)
                            line = (
                                load(source, low, lanes) * weights[2, 0, n]
                                + load(source, high, lanes) * weights[2, 1, n]
                            )
                            value = value + line * (weights[0, a, n] * weights[1, b, n])
                    store(out, (batch * voxels + first + np.int64(n)) * channels + c, value)


@inline
def _value_and_slopes(source, origin, nodes, weights, n, channels, lanes):
    value, along0, along1, along2 = zeros(lanes), zeros(lanes), zeros(lanes), zeros(lanes)
    for a in range(2):
        for b in range(2):
            at_low, at_high = _ends(origin, nodes, a, b, n, channels)
            low, high = load(source, at_low, lanes), load(source, at_high, lanes)
            line, weight = low * weights[2, 0, n] + high * weights[2, 1, n], weights[0, a, n] * weights[1, b, n]
            value = value + line * weight
            along0 = along0 + line * (weights[0, 2 + a, n] * weights[1, b, n])
            along1 = along1 + line * (weights[0, a, n] * weights[1, 2 + b, n])
            along2 = along2 + (low * weights[2, 2, n] + high * weights[2, 3, n]) * weight
    return value, along0, along1, along2


@Kernel
def _field_gradient(
    out, errors, source, upstream, batches, channels, lanes, shape, extent, matrix, field, strides, border
):
    """If `errors` has room, `upstream` is a target: the gradient is then of half the squared error, which is kept."""
    voxels, size = shape[0] * shape[1] * shape[2], extent[0] * extent[1] * extent[2]
    tasks = -(-voxels // _TASK)
    for task in prange(batches * tasks):
        nodes, weights = _new_tables()
        batch, start = np.int64(task) // tasks, np.int64(task) % tasks * _TASK
        for first in range(start, min(start + _TASK, voxels), _BLOCK):
            count = min(_BLOCK, voxels - first)
            _locate(batch, first, count, shape, extent, matrix, field, strides, border, nodes, weights)
            for c in range(0, channels, len(lanes)):
                for n in range(uint64(count)):
                    voxel, origin = batch * voxels + first + np.int64(n), batch * size * channels + c
                    value, d0, d1, d2 = _value_and_slopes(source, origin, nodes, weights, n, channels, lanes)
                    incoming = load(upstream, voxel * channels + c, lanes)
                    if len(errors):
                        incoming = value - incoming
                        store(errors, voxel, read(errors, voxel) + total(incoming * incoming) * float32(0.5))
                    store(out, 3 * voxel, read(out, 3 * voxel) + total(d0 * incoming))
                    store(out, 3 * voxel + 1, read(out, 3 * voxel + 1) + total(d1 * incoming))
                    store(out, 3 * voxel + 2, read(out, 3 * voxel + 2) + total(d2 * incoming))


@Kernel
def _scatter(out, upstream, batches, channels, lanes, shape, extent, matrix, field, strides, border):
    voxels, size = shape[0] * shape[1] * shape[2], extent[0] * extent[1] * extent[2]
    for item in prange(batches):  # one thread an item, since any two of its voxels may write to the same place
        (nodes, weights), batch = _new_tables(), np.int64(item)
        for first in range(0, voxels, _BLOCK):
            count = min(_BLOCK, voxels - first)
            _locate(batch, first, count, shape, extent, matrix, field, strides, border, nodes, weights)
            for c in range(0, channels, len(lanes)):
                for n in range(uint64(count)):
                    incoming = load(upstream, (batch * voxels + first + np.int64(n)) * channels + c, lanes)
                    for a in range(2):
                        for b in range(2):
                            low, high = _ends(batch * size * channels + c, nodes, a, b, n, channels)
                            share = incoming * (weights[0, a, n] * weights[1, b, n])
                            accumulate(out, low, share * weights[2, 0, n])
                            accumulate(out, high, share * weights[2, 1, n])


def _flat_field(field: Tensor | None) -> tuple[np.ndarray, tuple[int, int, int]]:
    """The field's memory, and its strides between items, components and voxels."""
    if field is None:
        return np.zeros(1, np.float32), (0, 0, 0)
    if field.shape[1] == 2:
        field = torch.cat([torch.zeros_like(field[:, :1]), field], dim=1)
    voxels = field.shape[2:].numel()
    if field.is_contiguous():
        return field.numpy(force=True).reshape(-1), (3 * voxels, voxels, 1)
    return voxel_major(field), (3 * voxels, 1, 3)


def _layout(
    source: Tensor, field: Tensor | None, matrix: np.ndarray, shape: tuple[int, ...], border: bool
) -> tuple[Any, ...]:
    """The arguments that the three kernels share."""
    (batch, channels), volume, dims = source.shape[:2], volume_shape(shape), len(shape)
    full = np.zeros((3, 4))
    full[3 - dims :, 3 - dims :] = matrix[:dims]
    return (
        batch,
        channels,
        lanes_for(channels),
        volume,
        volume_shape(source.shape[2:]),
        full,
        *_flat_field(field),
        border,
    )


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
