"""Ways to carry a field from one level of the pyramid to the next finer one."""

from typing import NamedTuple

from torch import Tensor, nn

from adawarp_monai.networks.blocks.cross_attention import CrossAttentionInterpolation
from adawarp_monai.ops.bilateral import slice_grid, splat
from adawarp_monai.ops.fields import resize_field
from adawarp_monai.ops.sampling import resize


class Level(NamedTuple):
    """What the fixed image shows at one level."""

    features: Tensor
    guide: Tensor


class TrilinearCarry(nn.Module):
    def forward(self, field: Tensor, coarse: Level, fine: Level) -> Tensor:
        return resize_field(field, fine.features.shape[2:])


class BilateralCarry(nn.Module):
    """Splats the field under the coarse guide and slices it under the fine one, so that it keeps to the edges."""

    _BINS, _FALLBACK = 4, 0.1  # where no parent resembles a voxel, this weight of the trilinear field takes over

    def forward(self, field: Tensor, coarse: Level, fine: Level) -> Tensor:
        size = fine.guide.shape[2:]
        steps = [new / old for new, old in zip(size, field.shape[2:], strict=True)]
        sums, weights = (
            slice_grid(splat(values, coarse.guide, [1] * len(size), [self._BINS]), fine.guide, steps)
            for values in (field, field.new_ones(coarse.guide.shape))
        )
        blended = (sums + self._FALLBACK * resize(field, size)) / (weights + self._FALLBACK)
        return blended * field.new_tensor(steps).view(-1, *[1] * len(size))


class AttentionCarry(nn.Module):
    """GeoReg's learned interpolation."""

    def __init__(self, spatial_dims: int, channels: int) -> None:
        super().__init__()
        self.interpolation = CrossAttentionInterpolation(spatial_dims, channels)

    def forward(self, field: Tensor, coarse: Level, fine: Level) -> Tensor:
        return self.interpolation.on_grid(coarse.features, field, fine.features)


def make_carry(name: str, spatial_dims: int, channels: int) -> nn.Module:
    if name not in ("trilinear", "bilateral", "attention"):
        raise ValueError(f"carry must be trilinear, bilateral or attention, got {name!r}.")
    if name == "attention":
        return AttentionCarry(spatial_dims, channels)
    return TrilinearCarry() if name == "trilinear" else BilateralCarry()
