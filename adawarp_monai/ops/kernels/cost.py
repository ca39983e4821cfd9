# mypy: disable-error-code="no-untyped-def, call-arg, arg-type, attr-defined"
"""The local cost volume and its gradients."""

from typing import Any

import numpy as np
import torch
from numba import float32, prange
from torch import Tensor

from adawarp_monai.ops.kernels.lanes import accumulate, lanes_for, load, magnitude, read, sign, store, total, zeros
from adawarp_monai.ops.kernels.runtime import Kernel, allocate, inline, volume_shape, voxel_major


@inline
def _overlap(row, shape, di, dj, dk):
    """The span of a row whose shifted partners lie in the image, and the shift in voxels of memory."""
    i, j = row // shape[1] % shape[0] + di, row % shape[1] + dj
    inside = 0 <= i < shape[0] and 0 <= j < shape[1]
    return max(0, -dk), min(shape[2], shape[2] - dk) if inside else 0, (di * shape[1] + dj) * shape[2] + dk


@Kernel
def _costs(out, fixed, moving, rows, channels, lanes, shape, offsets):
    count, scale = len(offsets), float32(-1 / channels)
    for task in prange(rows):
        row = np.int64(task)
        for n in range(count):
            start, stop, shift = _overlap(row, shape, offsets[n, 0], offsets[n, 1], offsets[n, 2])
            for k in range(shape[2]):
                voxel, distance = row * shape[2] + k, zeros(lanes)
                for c in range(0, channels, len(lanes)):
                    difference = load(fixed, voxel * channels + c, lanes)
                    if start <= k < stop:
                        difference = difference - load(moving, (voxel + shift) * channels + c, lanes)
                    distance = distance + magnitude(difference)
                store(out, voxel * count + n, total(distance) * scale)


@Kernel
def _gradients(to_fixed, to_moving, upstream, fixed, moving, rows, channels, lanes, shape, offsets):
    count, scale = len(offsets), float32(-1 / channels)
    for task in prange(rows):
        row = np.int64(task)
        for n in range(count):
            start, stop, shift = _overlap(row, shape, offsets[n, 0], offsets[n, 1], offsets[n, 2])
            back_start, back_stop, _ = _overlap(row, shape, -offsets[n, 0], -offsets[n, 1], -offsets[n, 2])
            for c in range(0, channels, len(lanes)):
                for k in range(shape[2]):
                    voxel = row * shape[2] + k
                    at = voxel * channels + c
                    difference = load(fixed, at, lanes)
                    if start <= k < stop:
                        difference = difference - load(moving, at + shift * channels, lanes)
                    accumulate(to_fixed, at, sign(difference) * (read(upstream, voxel * count + n) * scale))
                    if back_start <= k < back_stop:
                        slope = sign(load(moving, at, lanes) - load(fixed, at - shift * channels, lanes))
                        accumulate(to_moving, at, slope * (read(upstream, (voxel - shift) * count + n) * scale))


def _layout(fixed: Tensor, moving: Tensor, offsets: tuple[tuple[int, ...], ...]) -> tuple[Any, ...]:
    (batch, channels), shape = fixed.shape[:2], volume_shape(fixed.shape[2:])
    steps = np.array([(0,) * (3 - len(offset)) + offset for offset in offsets])
    return (
        voxel_major(fixed),
        voxel_major(moving),
        batch * shape[0] * shape[1],
        channels,
        lanes_for(channels),
        shape,
        steps,
    )


class FusedCostVolume(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, fixed: Tensor, moving: Tensor, offsets: tuple[tuple[int, ...], ...]) -> Tensor:
        ctx.save_for_backward(fixed, moving)
        ctx.offsets = offsets
        costs, memory = allocate(len(fixed), len(offsets), fixed.shape[2:])
        _costs(memory, *_layout(fixed, moving, offsets))
        return costs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        fixed, moving = ctx.saved_tensors
        to_fixed, fixed_memory = allocate(len(fixed), fixed.shape[1], fixed.shape[2:], zeroed=True)
        to_moving, moving_memory = allocate(len(fixed), fixed.shape[1], fixed.shape[2:], zeroed=True)
        _gradients(fixed_memory, moving_memory, voxel_major(gradient), *_layout(fixed, moving, ctx.offsets))
        return to_fixed, to_moving, None
