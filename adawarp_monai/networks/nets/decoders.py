"""Ada-Cost's decoders. Each turns one level's fixed and warped features into a residual velocity."""

import torch
from torch import Tensor, nn

from adawarp_monai.networks.blocks.convolution import Conv, Norm, conv_block
from adawarp_monai.networks.nets.stencil import Stencil
from adawarp_monai.ops.cost import box_offsets, cost_volume

_INITIAL_MOTION = 0.01


class PlainDecoder(nn.Module):
    """The paper's: a cost volume, the adaptive filter, one block and a flow convolution."""

    def __init__(self, stencil: Stencil, adaptive_filter: nn.Module, channels: int, norm: Norm) -> None:
        super().__init__()
        self.offsets, self.filter = box_offsets(stencil.everywhere(1)), adaptive_filter
        self.block = conv_block(channels, channels, stencil.everywhere(3), norm)
        self.flow = Conv(channels, stencil.spatial_dims, stencil.everywhere(3), gain=_INITIAL_MOTION)

    def forward(self, fixed: Tensor, warped: Tensor, guide: Tensor) -> Tensor:
        return self.flow(self.block(self.filter(cost_volume(fixed, warped, self.offsets), guide)))


class SkipDecoder(nn.Module):
    """Mixes costs and features, and adds a narrow adaptive filter's output to them, so detail bypasses the grid."""

    def __init__(
        self,
        stencil: Stencil,
        adaptive_filter: nn.Module | None,
        feature_channels: int,
        channels: int,
        grid_channels: int,
        norm: Norm,
        relative_costs: bool = False,
    ) -> None:
        super().__init__()
        self.relative_costs = relative_costs
        kernel, point = stencil.in_plane(3), stencil.everywhere(1)
        self.offsets, self.filter = stencil.near_offsets(), adaptive_filter
        self.mix = conv_block(len(self.offsets) + 2 * feature_channels, channels, point, norm)
        if adaptive_filter is not None:
            self.narrow, self.widen = Conv(channels, grid_channels, point), Conv(grid_channels, channels, point)
        self.blocks = nn.Sequential(
            conv_block(channels, channels, kernel, norm), conv_block(channels, channels, stencil.through_plane(), norm)
        )
        self.flow = Conv(channels, stencil.spatial_dims, kernel, gain=_INITIAL_MOTION)

    def forward(self, fixed: Tensor, warped: Tensor, guide: Tensor) -> Tensor:
        costs = cost_volume(fixed, warped, self.offsets)
        if self.relative_costs:  # the offsets' differences are the signal, and are small beside what they share
            mean = costs.movedim(1, -1).mean(-1, keepdim=True)
            costs = ((costs.movedim(1, -1) - mean) * (4 / (0.05 - mean.detach()))).movedim(-1, 1)
        evidence = fixed, warped.to(fixed.dtype) - fixed, costs.to(fixed.dtype)
        x = self.mix(torch.cat([part.movedim(1, -1) for part in evidence], dim=-1).movedim(-1, 1))
        if self.filter is not None:
            x = self.widen(self.filter(self.narrow(x), guide)).add_(x)
        return self.flow(self.blocks(x))
