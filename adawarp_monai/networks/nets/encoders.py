"""Ada-Cost's encoders. Each turns an image into features at every level of the pyramid, finest first.

`extra` channels, such as a segmenter's features, join the image at the resolution of the first level.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from adawarp_monai.networks.blocks.convolution import Conv, Norm, conv_block, depth_to_space, space_to_depth
from adawarp_monai.networks.nets.stencil import Stencil
from adawarp_monai.ops.sampling import resize


class PlainEncoder(nn.Module):
    """The paper's: blocks at full resolution, then linear downsampling."""

    def __init__(self, stencil: Stencil, channels: Sequence[int], levels: int, norm: Norm) -> None:
        super().__init__()
        self.pool, self.levels = stencil.in_plane(2), levels
        self.stem_stride, self.total_stride = stencil.in_plane(1), stencil.in_plane(2 ** (levels - 1))
        self.blocks = nn.Sequential(*(conv_block(a, b, stencil.everywhere(3), norm) for a, b in pairwise(channels)))

    def forward(self, image: Tensor, extra: Tensor | None = None) -> list[Tensor]:
        pyramid = [self.blocks(_join(image, extra))]
        while len(pyramid) < self.levels:
            pyramid.append(resize(pyramid[-1], [n // p for n, p in zip(pyramid[-1].shape[2:], self.pool, strict=True)]))
        return pyramid


class PyramidEncoder(nn.Module):
    """A small U-Net that starts at half resolution. Most of its weights sit at coarse scales, where they are cheap."""

    def __init__(
        self,
        stencil: Stencil,
        in_channels: int,
        widths: Sequence[int],
        out_channels: int,
        levels: int,
        norm: Norm,
        extra_channels: int = 0,
    ) -> None:
        super().__init__()
        if len(widths) < levels:
            raise ValueError(f"encoder_channels needs a width for each of {levels} levels, got {widths}.")
        kernel, point = stencil.in_plane(3), stencil.everywhere(1)
        self.stem_stride, self.total_stride = stencil.in_plane(2), stencil.in_plane(2 ** len(widths))
        block = math.prod(self.stem_stride)
        stem = (
            conv_block(in_channels * block + extra_channels, widths[0], kernel, norm),
            conv_block(widths[0], widths[0], kernel, norm),
        )
        self.down = nn.ModuleList([nn.Sequential(*stem)])
        self.lift, self.up = nn.ModuleList(), nn.ModuleList()
        for fine, coarse in pairwise(widths):
            self.down.append(
                nn.Sequential(
                    conv_block(fine, coarse, kernel, norm, stride=self.stem_stride),
                    conv_block(coarse, coarse, stencil.through_plane(), norm),
                    conv_block(coarse, coarse, kernel, norm),
                )
            )
            self.lift.append(Conv(coarse, fine * block, point, gain=0.5))
            self.up.append(conv_block(fine, fine, kernel, norm))
        self.heads = nn.ModuleList(Conv(width, out_channels, point) for width in widths[:levels])

    def forward(self, image: Tensor, extra: Tensor | None = None) -> list[Tensor]:
        x, scales = _join(space_to_depth(image, self.stem_stride), extra), []
        for stage in self.down:
            x = stage(x)
            scales.append(x)
        for scale in reversed(range(len(self.up))):
            context = depth_to_space(self.lift[scale](scales[scale + 1]), self.stem_stride)
            scales[scale] = self.up[scale](context.add_(scales[scale]))
        return [head(scales[level]) for level, head in enumerate(self.heads)]


def _join(x: Tensor, extra: Tensor | None) -> Tensor:
    return x if extra is None else torch.cat([x.movedim(1, -1), extra.movedim(1, -1)], -1).movedim(-1, 1)
