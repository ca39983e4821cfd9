"""Filling a bilateral grid from values at scattered points: the smoothness problem of the paper's Appendix D.1.

The grid minimises `sum(|slice(grid) - value|^2 / slack) + roughness(grid)`. Within a bin, roughness is
`tension |gradient|^2 + (1 - tension) |Laplacian|^2` of what remains after an affine trend; between bins, it is
weighted by the inverse of their covariance. So the answer is one convolution of forces splatted at the points, and
conjugate gradients find those forces. Lengths are in cells.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from adawarp_monai.ops.scattered import Scattered
from adawarp_monai.ops.tensors import along

Operator = Callable[[Tensor], Tensor]

_TREND_VARIANCE = 1e3  # all but free, yet defined for points in a plane and for a bin with few points
_TOLERANCE = {torch.float32: 3e-3, torch.float64: 1e-11}
_MOST_STEPS = 1000


def bin_covariance(bins: int, independence: float, range_sigma: float) -> Tensor:
    """Bins share one field and add their own, whose share of the variance is `independence`."""
    steps = torch.arange(bins, dtype=torch.float64)
    own = torch.exp(-0.5 * ((steps[:, None] - steps) / max(range_sigma, 1e-3)) ** 2)
    return 1 - independence + independence * own


def fill_grid(
    values: Tensor, coordinates: Tensor, slack: Tensor, cells: Sequence[int], covariance: Tensor, tension: float
) -> tuple[Tensor, Tensor]:
    """The grid `(C, bins, *cells)` in two parts that add up: its affine trend, and its bending.

    `values` is `(C, N)`, `slack` `(N,)`, and `coordinates` `(N, 1 + len(cells))`, with the bin first.
    Gradients reach `values`, `coordinates` and `slack` through one more solve.
    """
    mean = (values / slack).sum(1) / slack.reciprocal().sum()  # or points in a plane would pass a shift off as a slope
    values = values - mean[:, None]
    points = Scattered(coordinates, (len(covariance), *cells))
    convolve = _greens_function(cells, covariance.to(values), tension)
    ramps, mixtures = _trend_modes(cells, covariance.to(values.device))
    in_space, in_range = Scattered(coordinates[:, 1:], cells), Scattered(coordinates[:, :1], [len(covariance)])
    trend = (in_range.slice(mixtures)[:, None] * in_space.slice(ramps)).flatten(0, 1)

    def respond(forces: Tensor) -> Tensor:  # in float64, since the trend's large terms must cancel
        bending = points.slice(convolve(points.splat(forces.to(values.dtype))))
        return bending + forces @ trend.T @ trend + forces * slack

    with torch.no_grad():
        precondition = _woodbury(slack + 0.1, trend)

    def solve(goal: Tensor) -> Tensor:
        with torch.no_grad():
            return _conjugate_gradients(respond, precondition, goal, _TOLERANCE[values.dtype])

    forces = solve(values.double())
    if torch.is_grad_enabled():
        forces = _Implicit.apply(values - respond(forces), forces, solve)
    slopes = mixtures.T @ (forces @ trend.T).unflatten(1, (len(mixtures), -1))
    affine = torch.tensordot(slopes, ramps, 1).to(values) + along(0, mean, 2 + len(cells))
    return affine, convolve(points.splat(forces.to(values.dtype)))


def _greens_function(cells: Sequence[int], covariance: Tensor, tension: float) -> Operator:
    """The inverse of the roughness, which the cosine transform makes diagonal."""
    bases, laplacian = [], covariance.new_zeros(())
    for axis, n in enumerate(cells):
        steps = torch.arange(n).to(covariance)
        basis = torch.cos(math.pi / n * steps[:, None] * (steps + 0.5))
        bases.append(basis / basis.norm(dim=1, keepdim=True))
        laplacian = laplacian + along(axis, (2 * torch.sin(math.pi / (2 * n) * steps)) ** 2, len(cells))
    spectrum = torch.where(laplacian > 0, 1 / (laplacian * (tension + (1 - tension) * laplacian)), 0)

    def transform(grid: Tensor, matrices: list[Tensor]) -> Tensor:
        for axis, matrix in enumerate(matrices[:-1], start=2):
            grid = (matrix @ grid.reshape(-1, grid.shape[axis], math.prod(grid.shape[axis + 1 :]))).view(grid.shape)
        return grid @ matrices[-1].T

    def convolve(grid: Tensor) -> Tensor:
        if len(covariance) > 1:
            grid = (covariance @ grid.flatten(2)).view(grid.shape)
        return transform(transform(grid, bases).mul_(spectrum), [basis.T for basis in bases])

    return convolve


def _trend_modes(cells: Sequence[int], covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Affine functions of the cells, and mixtures of the bins. Their products' coefficients have unit variance."""
    axes = [(torch.arange(n).to(covariance) - (n - 1) / 2) / max(cells) for n in cells]
    ramps = torch.meshgrid(*axes, indexing="ij")
    variances, mixtures = torch.linalg.eigh(covariance * _TREND_VARIANCE)
    return torch.stack([torch.ones_like(ramps[0]), *ramps]), (mixtures * variances.clamp_min(0).sqrt()).T


def _woodbury(diagonal: Tensor, rows: Tensor) -> Operator:
    """Multiplies by the inverse of `diag(diagonal) + rows.T @ rows`."""
    scaled = rows / diagonal
    correction = torch.linalg.solve(torch.eye(len(rows)).to(rows) + scaled @ rows.T, scaled)
    return lambda values: values / diagonal - values @ scaled.T @ correction


def _conjugate_gradients(apply: Operator, precondition: Operator, goal: Tensor, tolerance: float) -> Tensor:
    solution, residual, direction = torch.zeros_like(goal), goal, precondition(goal)
    size = (residual * direction).sum()
    enough = size * tolerance**2
    for _ in range(_MOST_STEPS):
        if not size > enough:
            break
        response = apply(direction)
        step = size / (direction * response).sum()
        solution, residual = solution + step * direction, residual - step * response
        steepest = precondition(residual)
        size, previous = (residual * steepest).sum(), size
        direction = steepest + size / previous * direction
    return solution


class _Implicit(torch.autograd.Function):
    """The solution of a symmetric linear system, differentiated through its residual."""

    @staticmethod
    def forward(ctx: Any, residual: Tensor, solution: Tensor, solve: Operator) -> Tensor:
        ctx.solve = solve
        return solution.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.solve(gradient), None, None
