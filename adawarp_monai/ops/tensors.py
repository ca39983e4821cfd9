"""Small helpers that every op shares."""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

Number = TypeVar("Number", int, float)


def plain(tensor: Tensor) -> Tensor:
    """A `MetaTensor`'s values, still in the autograd graph. Its geometry would be wrong on a grid."""
    return tensor if type(tensor) is Tensor or not hasattr(tensor, "as_tensor") else tensor.as_tensor()


def precise(tensor: Tensor) -> Tensor:
    """At least float32: bfloat16 coordinates move a sample by up to 0.7 voxel."""
    return plain(tensor) if tensor.dtype in (torch.float32, torch.float64) else plain(tensor).float()


def pinned(tensor: Tensor) -> Tensor:
    """Makes a TorchScript trace refuse other spatial shapes, for which its frozen constants would be silently wrong."""
    if torch.jit.is_tracing():
        return torch.jit.script(_refuse_other_shapes)(tensor, [int(n) for n in tensor.shape[2:]])
    return tensor


def _refuse_other_shapes(tensor: Tensor, shape: list[int]) -> Tensor:
    if list(tensor.shape[2:]) != shape:
        raise ValueError("A traced network takes only the spatial shape that it was traced with. Export it again.")
    return tensor


def per_axis(value: Number | Sequence[Number], axes: int, name: str) -> tuple[Number, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,) * axes
    if len(values) != axes:
        raise ValueError(f"{name} needs one value or {axes}, got {value}.")
    return values


def along(axis: int, values: Tensor, dims: int) -> Tensor:
    """A vector shaped to broadcast along one of the last `dims` axes."""
    return values.reshape([-1] + [1] * (dims - axis - 1))


def channels_last(tensor: Tensor) -> Tensor:
    """The same tensor with each voxel's channels adjacent in memory, for any number of axes."""
    if tensor.ndim in (4, 5):
        return tensor.contiguous(memory_format=torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d)
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def crop(tensor: Tensor, shape: Sequence[int], start: Sequence[int] | None = None) -> Tensor:
    """A view of `shape` over the last axes."""
    for axis, n in enumerate(shape):
        tensor = tensor.narrow(axis - len(shape), start[axis] if start else 0, n)
    return tensor
