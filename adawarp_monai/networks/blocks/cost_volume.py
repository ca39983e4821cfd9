"""The local cost volume as a module."""

from collections.abc import Sequence

from torch import Tensor, nn

from adawarp_monai.ops.cost import box_offsets, cost_volume
from adawarp_monai.ops.tensors import per_axis


class LocalCostVolume(nn.Module):
    """`forward(fixed, moving)`: the negated mean absolute feature difference at each offset within `radius`.

    Channels follow `offsets`, whose last axis changes fastest.
    """

    def __init__(self, spatial_dims: int, radius: int | Sequence[int] = 1) -> None:
        super().__init__()
        self.offsets = box_offsets(per_axis(radius, spatial_dims, "radius"))

    def forward(self, fixed: Tensor, moving: Tensor) -> Tensor:
        return cost_volume(fixed, moving, self.offsets)
