"""The best copy of a field that a given number of coefficients can hold: the test of the paper's assumption.

Each function takes a field `(1, C, *spatial)` and a budget of coefficients for each channel, and returns the
least-squares fit with the finest structure that the budget allows. A `slice_axis` keeps every one of its slices.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.fft import dctn, idctn
from torch import Tensor

from adawarp_monai.ops.bilateral import slice_grid, splat
from adawarp_monai.ops.tensors import precise

_STEPS = 300
_TOLERANCE = 3e-4  # of the first residual
_LEAST_WEIGHT = 1e-3  # stops a node that hardly any voxel reads from taking huge steps


class Approximation(NamedTuple):
    field: Tensor
    coefficients: int


def fit_band_limited(field: Tensor, coefficients: int, slice_axis: int | None = None) -> Approximation:
    """The lowest frequencies alone. Cosines, so that opposite faces need not agree as in a periodic field."""
    nodes = _nodes(field, coefficients, 1, slice_axis)
    axes = tuple(range(2, field.ndim))
    kept = dctn(precise(field).numpy(force=True), axes=axes, norm="ortho")[..., *map(slice, nodes)]
    fitted = idctn(kept, s=field.shape[2:], axes=axes, norm="ortho")
    return Approximation(torch.from_numpy(np.asarray(fitted)).to(field.device), math.prod(nodes))


def fit_trilinear(field: Tensor, coefficients: int, slice_axis: int | None = None) -> Approximation:
    """Linear interpolation between evenly spaced nodes."""
    return fit_bilateral(field, torch.zeros_like(field[:, :1]), coefficients, 1, slice_axis)


def fit_bilateral(
    field: Tensor, guide: Tensor, coefficients: int, range_bins: int | Sequence[int] = 4, slice_axis: int | None = None
) -> Approximation:
    """A bilateral grid, sliced with a `guide` in [0, 1]. Every node counts, even an empty one; the guide is free."""
    bins = tuple(range_bins) if isinstance(range_bins, Sequence) else (range_bins,)
    nodes = _nodes(field, coefficients, math.prod(bins), slice_axis)
    # A hair more than the quotient, or rounding could add a node.
    rates = [1.0 if m == n else (n - 1) / (m - 1) + 1e-9 for n, m in zip(field.shape[2:], nodes, strict=True)]
    guide = guide.detach()
    fitted = _project(
        precise(field).detach(), lambda grid: slice_grid(grid, guide, rates), lambda x: splat(x, guide, rates, bins)
    )
    return Approximation(fitted, math.prod(nodes) * math.prod(bins))


def _nodes(field: Tensor, coefficients: int, bins: int, slice_axis: int | None) -> list[int]:
    """The most nodes within the budget, about equally far apart along each axis."""
    if field.ndim not in (4, 5) or len(field) != 1 or not field.isfinite().all():
        raise ValueError(f"Expected one finite field (1, C, *spatial) in 2D or 3D, got {tuple(field.shape)}.")
    shape = field.shape[2:]
    nodes = [min(n, 2) for n in shape]
    if slice_axis is not None:
        nodes[slice_axis] = shape[slice_axis]
    if bins < 1 or coefficients < bins * math.prod(nodes):
        raise ValueError(f"{coefficients} coefficients are too few for {tuple(nodes)} nodes of {bins} bins.")
    while True:
        axis = min(range(len(shape)), key=lambda axis: nodes[axis] / shape[axis])
        if nodes[axis] == shape[axis] or bins * math.prod(nodes) // nodes[axis] * (nodes[axis] + 1) > coefficients:
            return nodes
        nodes[axis] += 1


def _project(target: Tensor, expand: Callable[[Tensor], Tensor], adjoint: Callable[[Tensor], Tensor]) -> Tensor:
    """The `expand(grid)` nearest to `target`, by conjugate gradients on the normal equations."""
    scale = 1 / (adjoint(torch.ones_like(target[:, :1])) + _LEAST_WEIGHT)
    fitted, gradient = torch.zeros_like(target), adjoint(target)
    direction = gradient * scale
    energy = first = (gradient * direction).sum()
    for _ in range(_STEPS):
        if energy <= _TOLERANCE**2 * first:
            break
        change = expand(direction)
        fitted += change * (energy / change.square().sum())
        gradient, previous = adjoint(target - fitted), energy
        energy = (gradient.square() * scale).sum()
        direction = gradient * scale + direction * (energy / previous)
    return fitted
