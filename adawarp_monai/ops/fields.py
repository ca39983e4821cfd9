"""Algebra of displacement fields: `(B, ndim, *spatial)`, in voxels, channel i along array axis i."""

from collections.abc import Sequence

import torch
from torch import Tensor

from adawarp_monai.ops.filtering import box_mean
from adawarp_monai.ops.sampling import resize, sample, warp
from adawarp_monai.ops.tensors import channels_last, precise

_TOLERANCE = 3e-4  # voxels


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
    if tuple(shape) == tuple(field.shape[2:]):
        return precise(field)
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


def preimage(field: Tensor, goal: Tensor, start: Tensor | None = None, steps: int = 30) -> Tensor:
    """The positions `x` with `x + field(x) = goal`, for one 3D field and positions `(N, 3)` in its voxels.

    Newton's method, with a step that halves wherever it fails. Plain iteration diverges where tissue doubles in length.
    """
    field = channels_last(precise(field))
    slopes = channels_last(torch.cat([_derivative(field, dim) for dim in (2, 3, 4)], dim=1))
    last, no_grid = goal.new_tensor(field.shape[2:]) - 1, [[0.0] * 4] * 3

    def at(values: Tensor, points: Tensor) -> Tensor:
        return sample(values, points.T[None, :, :, None, None].transpose(2, 4), no_grid)[0, :, 0, 0].T

    found = goal - at(field, goal) if start is None else start.clone()
    active = torch.arange(len(goal), device=goal.device)
    x, miss, reach = found, goal - found - at(field, found), torch.ones_like(goal[:, :1])
    for _ in range(steps):
        open_ = (miss.square().sum(1) > _TOLERANCE**2).nonzero()[:, 0]
        if not len(open_):
            break
        active, x, goal, miss, reach = (part[open_] for part in (active, x, goal, miss, reach))
        within = ((x >= 0) & (x <= last))[:, :, None]  # beyond a face the field is constant along that axis
        a, b, c = (at(slopes, x).unflatten(1, (3, 3)) * within + torch.eye(3, device=x.device)).unbind(1)
        cofactors = torch.stack([torch.linalg.cross(*pair) for pair in ((b, c), (c, a), (a, b))], dim=1)
        determinant = (a * cofactors[:, 0]).sum(1, keepdim=True)
        step = torch.where(determinant.abs() > 1e-6, (cofactors * miss[:, None]).sum(2) / determinant, miss)
        trial = x + reach * step
        trial_miss = goal - trial - at(field, trial)
        better = trial_miss.square().sum(1, keepdim=True) < miss.square().sum(1, keepdim=True)
        x, miss = torch.where(better, trial, x), torch.where(better, trial_miss, miss)
        reach, found[active] = torch.where(better, (2 * reach).clamp_max(1), reach / 3), x
    return found


def unfold(field: Tensor, floor: float = 0.05, rounds: int = 60) -> Tensor:
    """Smooths a field around every voxel whose Jacobian determinant is under `floor`, until there is none."""
    for attempt in range(rounds):
        folded = jacobian_determinant(field) < floor
        if not folded.any():
            break
        near = (box_mean(folded, 3 + 2 * (attempt // 5)) > 0).float()
        blend = box_mean(near, 3)
        for _ in range(1 + attempt // 2):
            field = field.lerp(box_mean(field, 3), blend)
    return field


def _derivative(field: Tensor, dim: int) -> Tensor:
    length = field.shape[dim]
    if length == 1:
        return torch.zeros_like(field)
    first, last = field.narrow(dim, 0, 2).diff(dim=dim), field.narrow(dim, length - 2, 2).diff(dim=dim)
    return torch.cat([first, (field.narrow(dim, 2, length - 2) - field.narrow(dim, 0, length - 2)) / 2, last], dim)
