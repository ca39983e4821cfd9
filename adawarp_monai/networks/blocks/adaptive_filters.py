"""Learnable filters of the form `filter(features, guide)`: the bilateral one, and the paper's controls."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from adawarp_monai.networks.blocks.bilateral import BilateralSplat, GuidanceMLP
from adawarp_monai.networks.blocks.convolution import Conv, Norm, conv_block
from adawarp_monai.networks.blocks.grid_convolution import GridConvBlock
from adawarp_monai.ops.bilateral import slice_grid, splat
from adawarp_monai.ops.tensors import per_axis, plain


class BilateralGridBlock(nn.Module):
    """Splat, two learnable grid blocks, slice."""

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int,
        spatial_rate: float | Sequence[float] = 8,
        range_bins: int = 8,
        norm: Norm = None,
        factorised: bool = True,
    ) -> None:
        super().__init__()
        self.splat = BilateralSplat(spatial_dims, spatial_rate, range_bins)
        self.in_channels = in_channels
        self.blur = nn.Sequential(
            GridConvBlock(spatial_dims, in_channels, out_channels, norm, factorised),
            GridConvBlock(spatial_dims, out_channels, out_channels, norm, factorised),
        )

    def forward(self, x: Tensor, guide: Tensor, output_guide: Tensor | None = None) -> Tensor:
        """With `output_guide`, a finer guide over the same extent, the result has its resolution."""
        grid = self.blur(self.to_grid(x, guide))
        return self.from_grid(grid, guide if output_guide is None else output_guide, x.shape[2:])

    def to_grid(self, x: Tensor, guide: Tensor) -> Tensor:
        return self.splat(x, guide)

    def from_grid(self, grid: Tensor, guide: Tensor, splatted_shape: Sequence[int]) -> Tensor:
        scales = [fine / coarse for fine, coarse in zip(guide.shape[2:], splatted_shape, strict=True)]
        return slice_grid(grid, guide, [rate * scale for rate, scale in zip(self.splat.rates, scales, strict=True)])


class DeepBilateralGridBlock(BilateralGridBlock):
    """DeBG: the range axis is made by reshaping channels, so the guide plays no part until the slice.

    It takes `BilateralGridBlock`'s arguments.
    """

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.expand = Conv(self.in_channels, self.in_channels * self.splat.bins[0], (1,) * len(self.splat.rates))

    def to_grid(self, x: Tensor, guide: Tensor) -> Tensor:
        rates, flat = self.splat.rates, guide.detach()
        pooled = (splat(x, flat, rates, [1]) / splat(flat * 0 + 1, flat, rates, [1])).squeeze(-1)
        return self.expand(pooled).unflatten(1, (-1, x.shape[1])).movedim(1, -1)


class PlainConvBlock(nn.Module):
    """Two ordinary convolutions that ignore the guide."""

    def __init__(self, channels: int, hidden_channels: int, kernel: Sequence[int], norm: Norm = None) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            conv_block(channels, hidden_channels, kernel, norm), conv_block(hidden_channels, channels, kernel, norm)
        )

    def forward(self, x: Tensor, guide: Tensor) -> Tensor:
        return self.blocks(x)


class AdaWarp(nn.Module):
    """An edge-aware upsampler for any encoder: guide, splat, learnable blur, slice.

    `forward(features, image)` takes `(B, in_channels, *coarse)` and `(B, image_channels, *spatial)` over the same
    extent, the image scaled to about [0, 1], and returns `(B, out_channels, *spatial)`.
    `spatial_rate` counts feature voxels to a cell.
    """

    def __init__(
        self,
        spatial_dims: int,
        in_channels: int,
        out_channels: int | None = None,
        image_channels: int = 1,
        spatial_rate: float | Sequence[float] = 1,
        range_bins: int = 8,
        hidden_channels: int = 32,
        norm: Norm = None,
    ) -> None:
        super().__init__()
        rates = per_axis(spatial_rate, spatial_dims, "spatial_rate")
        self.guide = GuidanceMLP(image_channels)
        self.grid = BilateralGridBlock(spatial_dims, in_channels, hidden_channels, rates, range_bins, norm)
        self.project = Conv(hidden_channels, out_channels or in_channels, (1,) * spatial_dims)

    def forward(self, features: Tensor, image: Tensor) -> Tensor:
        guide = self.guide(image)
        coarse_guide = F.interpolate(guide, size=features.shape[2:], mode="area")
        grid = self.grid.blur(self.grid.to_grid(plain(features), coarse_guide))
        # Projecting commutes with slicing, and the grid has far fewer nodes than the image has voxels.
        grid = self.project(grid.flatten(-2)).unflatten(-1, grid.shape[-2:])
        return self.grid.from_grid(grid, guide, features.shape[2:])
