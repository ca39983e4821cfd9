"""Separable filters over every axis after the channels, with zeros beyond the edges."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from adawarp_monai.ops.kernels.filtering import FusedFilter
from adawarp_monai.ops.kernels.runtime import kernels_apply
from adawarp_monai.ops.tensors import along, per_axis, precise

Taps = tuple[tuple[float, ...], ...]


def gaussian_blur(values: Tensor, sigma: float | Sequence[float], renormalise: bool = False) -> Tensor:
    """With `renormalise`, the edges average over what is there instead of fading."""
    taps = tuple([_gaussian_taps(width) for width in per_axis(sigma, values.ndim - 2, "sigma")])
    return _local_mean(values, taps) if renormalise else separable_filter(values, taps)


def box_mean(values: Tensor, window: int | Sequence[int]) -> Tensor:
    """The mean over the part of each odd-sized window that lies inside the image."""
    return _local_mean(values, tuple([(1.0,) * n for n in per_axis(window, values.ndim - 2, "window")]))


def separable_filter(values: Tensor, taps: Taps) -> Tensor:
    """`taps` holds one symmetric, odd-length filter for each axis."""
    values = precise(values)
    if kernels_apply(values):
        return FusedFilter.apply(values, taps)
    for dim, line in enumerate(taps, start=2):
        padded = F.pad(values, [0, 0] * (values.ndim - dim - 1) + [len(line) // 2] * 2)
        values = padded.narrow(dim, 0, values.shape[dim]) * line[0]
        for shift in range(1, len(line)):
            values = values.add(padded.narrow(dim, shift, values.shape[dim]), alpha=line[shift])
    return values


def _local_mean(values: Tensor, taps: Taps) -> Tensor:
    sums = separable_filter(values, taps)
    scale = sums.new_ones(())
    for axis, line in enumerate(taps):
        coverage = separable_filter(sums.new_ones(1, 1, sums.shape[2 + axis]), (line,))
        scale = scale * along(axis, torch.reciprocal(coverage), len(taps))
    return sums.mul_(scale)


def _gaussian_taps(sigma: float) -> tuple[float, ...]:
    radius = int(3 * sigma + 0.5)
    if radius == 0:
        return (1.0,)
    bell = [math.exp(-0.5 * (step / sigma) ** 2) for step in range(-radius, radius + 1)]
    return tuple([height / sum(bell) for height in bell])
