"""Convolution blocks for images."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adawarp_monai.ops.kernels.runtime import is_eager_cpu
from adawarp_monai.ops.tensors import channels_last

Norm = Literal["instance"] | None
_ONEDNN = torch.backends.mkldnn.is_available()


class Conv(nn.Module):
    """A size-keeping 2D or 3D convolution that stays channels-last, and on oneDNN when on the CPU."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel: Sequence[int], stride: Sequence[int] = (), gain: float = 1.0
    ) -> None:
        super().__init__()
        self.stride, self.padding = list(stride or [1] * len(kernel)), [size // 2 for size in kernel]
        spread = gain / math.sqrt(in_channels * math.prod(kernel))
        self.weight = nn.Parameter(channels_last(spread * torch.randn(out_channels, in_channels, *kernel)))
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, x: Tensor) -> Tensor:
        x = channels_last(x)
        if _ONEDNN and is_eager_cpu(x) and self.weight.dtype == torch.float32:
            # For small float32 inputs torch picks a loop up to 50 times slower than oneDNN. And at a depth of 2,
            # oneDNN's bfloat16 gradient for the weights is garbage.
            shallow = x.ndim == 5 and x.shape[2] == 2 and torch.is_grad_enabled()
            if shallow or not torch.is_autocast_enabled("cpu"):
                with torch.autocast("cpu", enabled=False):
                    geometry = self.padding, self.stride, [1] * (x.ndim - 2)
                    return torch.mkldnn_convolution(x.float(), self.weight, self.bias, *geometry, 1)
        return (F.conv2d if x.ndim == 4 else F.conv3d)(x, self.weight, self.bias, self.stride, self.padding)


class NormAct(nn.Module):
    """Instance norm and PReLU as in the paper, or a bare ReLU, whose output does not depend on the field of view."""

    def __init__(self, channels: int, norm: Norm) -> None:
        super().__init__()
        if norm not in ("instance", None):
            raise ValueError(f"norm must be 'instance' or None, got {norm!r}.")
        self.layers: nn.Module = (
            nn.Sequential(nn.GroupNorm(channels, channels), nn.PReLU()) if norm else nn.ReLU(inplace=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


def conv_block(
    in_channels: int, out_channels: int, kernel: Sequence[int], norm: Norm = None, stride: Sequence[int] = ()
) -> nn.Sequential:
    return nn.Sequential(Conv(in_channels, out_channels, kernel, stride, math.sqrt(2)), NormAct(out_channels, norm))


def space_to_depth(x: Tensor, factors: Sequence[int]) -> Tensor:
    """Folds each block of `factors` voxels into the channels."""
    dims, coarse = len(factors), [n // factor for n, factor in zip(x.shape[2:], factors, strict=True)]
    blocks = x.reshape(*x.shape[:2], *[n for pair in zip(coarse, factors, strict=True) for n in pair])
    order = [0, *range(2, 2 + 2 * dims, 2), *range(3, 2 + 2 * dims, 2), 1]
    places = [blocks.permute(order)]
    for _ in factors:  # one strided copy for each place in the block is several times faster than one over all axes
        places = [part for place in places for part in place.unbind(1 + dims)]
    return torch.cat(places, dim=-1).movedim(-1, 1)


def depth_to_space(x: Tensor, factors: Sequence[int]) -> Tensor:
    """The inverse of `space_to_depth`."""
    dims, fine = len(factors), [n * factor for n, factor in zip(x.shape[2:], factors, strict=True)]
    blocks = x.movedim(1, -1).reshape(x.shape[0], *x.shape[2:], *factors, -1)
    order = [0, *[dim for axis in range(1, dims + 1) for dim in (axis, dims + axis)], 2 * dims + 1]
    return blocks.permute(order).reshape(x.shape[0], *fine, -1).movedim(-1, 1)
