"""Learnable filtering of a bilateral grid with one range axis."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adawarp_monai.networks.blocks.convolution import Conv, Norm, NormAct
from adawarp_monai.ops.tensors import channels_last, plain


class GridConv(nn.Module):
    """A convolution of size 3 over cells and bins: 4D for a volume's grid, 3D for a plane's.

    `factorised` replaces the 81 taps of the 4D kernel by two convolutions of 9, over the second and third axes and
    then over the first axis and the range. Both are views of the same memory.
    """

    def __init__(self, spatial_dims: int, in_channels: int, out_channels: int, factorised: bool = False) -> None:
        super().__init__()
        self.spatial_dims, self.factorised = spatial_dims, factorised
        if spatial_dims == 2:
            self.conv = Conv(in_channels, out_channels, (3, 3, 3), gain=math.sqrt(2))
        elif factorised:
            self.conv = Conv(in_channels, out_channels, (3, 3, 1))
            self.across = Conv(out_channels, out_channels, (3, 1, 3), gain=math.sqrt(2))
        else:  # the three taps along the first axis become input channels
            self.conv = Conv(3 * in_channels, out_channels, (3, 3, 3), gain=math.sqrt(2))

    def forward(self, grid: Tensor) -> Tensor:
        grid = channels_last(plain(grid))
        if self.spatial_dims == 2:
            return self.conv(grid)
        batch, _, first, *others = grid.shape
        voxels = grid.movedim(1, -1)
        if not self.factorised:
            padded = F.pad(voxels, [0, 0] * 4 + [1, 1])
            voxels = torch.cat([padded[:, tap : tap + first] for tap in range(3)], dim=-1)
        voxels = self.conv(voxels.flatten(0, 1).movedim(-1, 1)).movedim(1, -1)
        if self.factorised:
            planes = voxels.reshape(batch, first, others[0] * others[1], others[2], -1)
            voxels = self.across(planes.movedim(-1, 1)).movedim(1, -1)
        return voxels.reshape(batch, first, *others, -1).movedim(-1, 1)


class GridConvBlock(nn.Sequential):
    """Convolution, norm and activation on a grid `(B, C, *cells, bins)`."""

    def __init__(
        self, spatial_dims: int, in_channels: int, out_channels: int, norm: Norm = "instance", factorised: bool = False
    ) -> None:
        super().__init__(GridConv(spatial_dims, in_channels, out_channels, factorised), NormAct(out_channels, norm))
