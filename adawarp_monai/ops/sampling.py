"""Sampling an image at moved positions: `out(x) = source(matrix @ x + field(x))`, all in voxels."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from adawarp_monai.ops.kernels.runtime import kernels_apply
from adawarp_monai.ops.kernels.sampling import FusedSample, fused_mismatch
from adawarp_monai.ops.tensors import along, pinned, plain, precise

Padding = Literal["zeros", "border"]
Mode = Literal["linear", "nearest"]
Matrix = Sequence[Sequence[float]] | np.ndarray


def warp(image: Tensor, field: Tensor, mode: Mode = "linear", padding_mode: Padding = "border") -> Tensor:
    """`image(x + field(x))`. `field` is `(B, ndim, *spatial)` in voxels, as `monai.networks.blocks.Warp` takes it."""
    if image.shape[2:] != field.shape[2:]:
        raise ValueError(f"The image {tuple(image.shape)} and the field {tuple(field.shape)} must share a grid.")
    return sample(image, field, mode=mode, padding_mode=padding_mode)


def resize(image: Tensor, shape: Sequence[int]) -> Tensor:
    """Linear resampling to `shape` voxels over the same extent."""
    image = pinned(image)
    if tuple(shape) == tuple(image.shape[2:]):
        return precise(image)
    steps = [old / new for old, new in zip(image.shape[2:], shape, strict=True)]
    return sample(image, matrix=_diagonal(steps, [(step - 1) / 2 for step in steps]), shape=shape)


def shrink(image: Tensor, shape: Sequence[int]) -> Tensor:
    """`resize` by halves, so that every voxel counts and nothing aliases."""
    while any(old > 2 * new for old, new in zip(image.shape[2:], shape, strict=True)):
        image = resize(image, [max(new, -(-old // 2)) for old, new in zip(image.shape[2:], shape, strict=True)])
    return resize(image, shape)


def mismatch(
    fixed: Tensor, moving: Tensor, field: Tensor | None, matrix: Matrix | None = None
) -> tuple[Tensor, Tensor]:
    """Half the squared distance between `fixed` and the sampled `moving` by voxel, and its gradient by position."""
    dims = fixed.ndim - 2
    matrix = np.eye(dims, dims + 1) if matrix is None else np.asarray(matrix)
    if kernels_apply(fixed, moving):
        return fused_mismatch(fixed, moving, None if field is None else precise(field), matrix)
    with torch.enable_grad():
        shift = fixed.new_zeros(len(fixed), dims, *fixed.shape[2:]) if field is None else field.detach()
        errors = (sample(moving, shift.requires_grad_(), matrix) - fixed).square().sum(1, keepdim=True) / 2
        return errors.detach(), torch.autograd.grad(errors.sum(), shift)[0]


def sample(
    source: Tensor,
    field: Tensor | None = None,
    matrix: Matrix | None = None,
    shape: Sequence[int] | None = None,
    mode: Mode = "linear",
    padding_mode: Padding = "border",
) -> Tensor:
    """Samples `source` on the grid of `field`, or on one of `shape`. Nearest sampling keeps values and type."""
    dims = source.ndim - 2
    if mode not in ("linear", "nearest") or padding_mode not in ("zeros", "border"):
        raise ValueError(f"Use mode linear or nearest and padding zeros or border, got {mode} and {padding_mode}.")
    if dims not in (2, 3):
        raise ValueError(f"Expected an image (B, C, *spatial) in 2D or 3D, got {tuple(source.shape)}.")
    if field is not None:
        if field.ndim != source.ndim or field.shape[:2] != (source.shape[0], dims):
            raise ValueError(f"Expected a field ({source.shape[0]}, {dims}, *spatial), got {tuple(field.shape)}.")
        field, shape = precise(field), field.shape[2:]
    shape = tuple(source.shape[2:] if shape is None else shape)
    matrix = _diagonal([1.0] * dims, [0.0] * dims) if matrix is None else matrix
    if mode == "nearest":
        return _sample_nearest(plain(source), positions(field, matrix, shape, source), padding_mode)
    source = precise(source)
    if kernels_apply(source, source if field is None else field):
        return FusedSample.apply(source, field, np.asarray(matrix), shape, padding_mode == "border")
    return _sample_linear(source, positions(field, matrix, shape, source), padding_mode)


def positions(field: Tensor | None, matrix: Matrix, shape: Sequence[int], like: Tensor) -> list[Tensor]:
    """`matrix @ x + field(x)`, as one tensor for each axis that broadcasts to `(B, *shape)`."""
    dims, dtype = len(shape), torch.promote_types(torch.float32, like.dtype)
    indices = [along(axis, torch.arange(n, device=like.device, dtype=dtype), dims) for axis, n in enumerate(shape)]
    result = []
    for axis in range(dims):
        position = indices[axis] * float(matrix[axis][axis]) + float(matrix[axis][dims])
        for other in range(dims):
            if other != axis and matrix[axis][other] != 0:
                position = position + indices[other] * float(matrix[axis][other])
        result.append(position if field is None else position + field[:, axis])
    return result


def _diagonal(steps: Sequence[float], offsets: Sequence[float]) -> list[list[float]]:
    axes = range(len(steps))
    return [[steps[row] if row == column else 0.0 for column in axes] + [offsets[row]] for row in axes]


def _sample_linear(source: Tensor, where: list[Tensor], padding_mode: Padding) -> Tensor:
    normalised = [(2 * position + 1) / n - 1 for position, n in zip(where, source.shape[2:], strict=True)]
    grid = torch.stack(torch.broadcast_tensors(*normalised[::-1]), dim=-1).to(source.dtype)
    grid = grid.expand(source.shape[0], *grid.shape[-source.ndim + 1 :])
    return F.grid_sample(source, grid, padding_mode=padding_mode, align_corners=False)


def _sample_nearest(source: Tensor, where: list[Tensor], padding_mode: Padding) -> Tensor:
    flat = torch.zeros((), dtype=torch.long, device=source.device)
    inside = torch.ones((), dtype=torch.bool, device=source.device)
    for position, n in zip(where, source.shape[2:], strict=True):
        index = (position + 0.5).floor().long()  # halves round up, as in ITK
        held = index.clamp(0, n - 1)
        flat, inside = flat * n + held, inside & (index == held)
    shape = (source.shape[0], 1, *flat.shape[-len(where) :])
    flat = flat.expand(shape[0], *shape[2:]).reshape(shape[0], 1, -1).expand(-1, source.shape[1], -1)
    values = source.flatten(2).gather(2, flat).unflatten(2, shape[2:])
    if padding_mode == "border":
        return values
    return torch.where(inside.expand(shape[0], *shape[2:]).reshape(shape), values, values.new_zeros(()))
