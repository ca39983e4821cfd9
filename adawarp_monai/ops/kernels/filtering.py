# mypy: disable-error-code="no-untyped-def, call-arg, arg-type, attr-defined"
"""Separable filtering with symmetric taps, which is its own gradient."""

import math
from typing import Any

import numpy as np
import torch
from numba import float32, prange
from torch import Tensor

from adawarp_monai.ops.kernels.lanes import load, read, store, zeros
from adawarp_monai.ops.kernels.runtime import Kernel

_LANES = (0,) * 16
_BLOCK = 4096


@Kernel
def _filter_axis(out, source, length, stride, taps):
    """Memory is `(outer, length, stride)`; taps run along `length`."""
    radius, span, width = len(taps) // 2, length * stride, len(_LANES)
    blocks = -(-span // _BLOCK)
    for index in prange(len(source) // span * blocks):
        task = np.int64(index)
        base, start = task // blocks * span, task % blocks * _BLOCK
        stop = min(start + _BLOCK, span)
        if span <= _BLOCK:  # a short line is copied between zeros, so that its ends need no special case
            margin = radius * stride
            line = np.zeros(span + 2 * margin + width, np.float32)
            for at in range(span):
                store(line, margin + at, read(source, base + at))
            for at in range(0, span, width):
                value = zeros(_LANES)
                for tap in range(len(taps)):
                    value = value + load(line, at + tap * stride, _LANES) * read(taps, tap)
                store(line, at, value)
            for at in range(span):
                store(out, base + at, read(line, at))
            continue
        at = start
        while at < stop:
            step = at // stride
            first, last = max(0, radius - step), min(len(taps), length + radius - step)
            end = min(stop, (step + 1) * stride if first > 0 or last < len(taps) else (length - radius) * stride)
            while at + width <= end:
                value = zeros(_LANES)
                for tap in range(first, last):
                    value = value + load(source, base + at + (tap - radius) * stride, _LANES) * read(taps, tap)
                store(out, base + at, value)
                at += width
            while at < end:
                single = float32(0)
                for tap in range(first, last):
                    single += read(source, base + at + (tap - radius) * stride) * read(taps, tap)
                store(out, base + at, single)
                at += 1


def _filter(values: Tensor, taps: tuple[tuple[float, ...], ...]) -> Tensor:
    channels_last = values.shape[1] > 1 and values.stride(1) == 1
    values = values.detach().float()
    memory = (values.movedim(1, -1) if channels_last else values).contiguous().numpy()
    active = [(axis, line) for axis, line in enumerate(taps, start=1 if channels_last else 2) if line != (1.0,)]
    buffers = [np.empty_like(memory) for _ in active[:2]]
    for turn, (axis, line) in enumerate(active):
        out, stride = buffers[turn % 2], math.prod(memory.shape[axis + 1 :])
        _filter_axis(out.reshape(-1), memory.reshape(-1), memory.shape[axis], stride, np.array(line, np.float32))
        memory = out
    memory = memory if active else memory.copy()
    return torch.from_numpy(np.moveaxis(memory, -1, 1) if channels_last else memory)


class FusedFilter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, taps: tuple[tuple[float, ...], ...]) -> Tensor:
        ctx.taps = taps
        return _filter(values, taps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return FusedFilter.apply(gradient, ctx.taps), None
