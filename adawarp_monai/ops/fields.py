"""Algebra of displacement fields: `(B, ndim, *spatial)`, in voxels, channel i along array axis i."""

from collections.abc import Sequence

import torch
from torch import Tensor

from adawarp_monai.ops.sampling import resize, warp
from adawarp_monai.ops.tensors import precise


def compose(outer: Tensor, inner: Tensor) -> Tensor:
    """The field of `x -> outer(inner(x))`: warping by it equals warping by `outer`, then by `inner`."""
    return warp(outer, inner).add_(precise(inner))


def integrate_velocity(velocity: Tensor, steps: int = 7) -> Tensor:
    """The displacement after unit time in a stationary `velocity`, by scaling and squaring."""
    field = precise(velocity) * 0.5**steps
    for _ in range(steps):
        field = compose(field, field)
    return field


def resize_field(field: Tensor, shape: Sequence[int]) -> Tensor:
    """The same motion on `shape` voxels over the same extent."""
    scaled = [precise(field[:, axis]) * (n / field.shape[2 + axis]) for axis, n in enumerate(shape)]
    return resize(torch.stack(scaled, dim=-1).movedim(-1, 1), shape)


def jacobian_determinant(field: Tensor) -> Tensor:
    """`det(I + grad field)` as `(B, 1, *spatial)`, by central differences, one-sided on the faces."""
    field = precise(field).contiguous()
    columns = [list(_derivative(field, 2 + axis).unbind(1)) for axis in range(field.ndim - 2)]
    for axis, column in enumerate(columns):
        column[axis] = column[axis] + 1
    if len(columns) == 2:
        (a, b), (c, d) = columns
        return (a * d - b * c).unsqueeze(1)
    (a, b, c), (d, e, f), (g, h, i) = columns
    return (a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)).unsqueeze(1)


def _derivative(field: Tensor, dim: int) -> Tensor:
    length = field.shape[dim]
    if length == 1:
        return torch.zeros_like(field)
    first, last = field.narrow(dim, 0, 2).diff(dim=dim), field.narrow(dim, length - 2, 2).diff(dim=dim)
    return torch.cat([first, (field.narrow(dim, 2, length - 2) - field.narrow(dim, 0, length - 2)) / 2, last], dim)
