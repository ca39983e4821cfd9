"""Ada-Cost: coarse-to-fine registration with cost volumes filtered in a bilateral grid."""

import math
import operator
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adawarp_monai.networks.blocks.adaptive_filters import BilateralGridBlock, DeepBilateralGridBlock, PlainConvBlock
from adawarp_monai.networks.blocks.bilateral import GuidanceMLP
from adawarp_monai.networks.blocks.convolution import Conv, Norm, depth_to_space
from adawarp_monai.networks.nets.carry import Level, make_carry
from adawarp_monai.networks.nets.decoders import PlainDecoder, SkipDecoder
from adawarp_monai.networks.nets.descriptors import Descriptor
from adawarp_monai.networks.nets.encoders import PlainEncoder, PyramidEncoder
from adawarp_monai.networks.nets.stencil import Stencil
from adawarp_monai.networks.recomputing import recomputed
from adawarp_monai.ops.fields import compose, integrate_velocity, resize_field
from adawarp_monai.ops.filtering import box_mean
from adawarp_monai.ops.sampling import resize, warp
from adawarp_monai.ops.tensors import crop, plain, precise

_FAINTEST_CHANGE = 0.003  # mean intensity difference, on [0, 1], below which a neighbourhood counts as still


class Encoding(NamedTuple):
    """All that the network derives from single images, so that it can serve several pairs."""

    image: Tensor
    features: list[Tensor]
    guide: Tensor

    def select(self, items: slice | int) -> "Encoding":
        """A slice of the batch, or the batch rolled by so many places."""

        def pick(tensor: Tensor) -> Tensor:
            return tensor[items] if isinstance(items, slice) else tensor.roll(items, 0)

        return Encoding(pick(self.image), [pick(level) for level in self.features], pick(self.guide))


class Estimate(NamedTuple):
    """For the batch `cat(moving, fixed)`: the field that warps each image onto its partner, and by-products."""

    field: Tensor
    guide: Tensor | None = None
    logits: Tensor | None = None


class AdaCostNet(nn.Module):
    """`forward(moving, fixed)`, or `forward(cat(moving, fixed))`, gives a field `(B, ndim, *spatial)` in voxels.

    Images are scaled to about [0, 1] and may have any shape.

    Args:
        spatial_dims: 2 or 3.
        in_channels: channels of each image.
        architecture: `"efficient"` has a half-resolution pyramid encoder, factorised grid convolutions and a skip
            around the grid. `"paper"` works at full resolution, with true 4D convolutions and one decoder.
        slice_axis: the axis through thick slices, which is then never pooled.
        channels: width of the decoder.
        encoder_channels: efficient: the width at each scale, finest first. Paper: the width of each block.
        feature_channels: efficient only: width of the features that are compared.
        grid_channels: efficient only: width inside the grid.
        levels: pyramid levels.
        refinements: further passes at the finest level.
        spatial_rate: voxels of each level to a cell.
        range_bins: nodes along the guide's range.
        grid: the adaptive filter. Besides `"bilateral"`, the paper's controls: `"debg"`, and for the efficient
            architecture `"conv"` (plain convolutions of equal cost) and `"none"`.
        integration_steps: squarings of each level's velocity.
        num_classes: adds a segmentation head, background included, on the features that feed the costs and the guide.
        carry: how a field reaches the next level: `"trilinear"`, `"bilateral"` slicing, or GeoReg's `"attention"`.
        features: a `FrozenSegmenter` or `MindDescriptor`, whose features join each image and its learnt features.
    """

    def __init__(
        self,
        spatial_dims: int = 3,
        in_channels: int = 1,
        architecture: Literal["efficient", "paper"] = "efficient",
        slice_axis: int | None = None,
        channels: int = 32,
        encoder_channels: Sequence[int] = (16, 32, 64, 96),
        feature_channels: int = 16,
        grid_channels: int = 16,
        levels: int = 3,
        refinements: int = 0,
        spatial_rate: int = 4,
        range_bins: int = 8,
        grid: Literal["bilateral", "debg", "conv", "none"] = "bilateral",
        integration_steps: int = 3,
        num_classes: int = 0,
        carry: Literal["trilinear", "bilateral", "attention"] = "trilinear",
        features: Descriptor | None = None,
    ) -> None:
        super().__init__()
        grids = {"efficient": ("bilateral", "debg", "conv", "none"), "paper": ("bilateral", "debg")}
        if grid not in grids.get(architecture, ()):
            raise ValueError(f"No architecture {architecture!r} with grid {grid!r}; the choices are {grids}.")
        if spatial_dims not in (2, 3) or (slice_axis is not None and spatial_dims != 3):
            raise ValueError(f"spatial_dims must be 2 or 3, and 3 with a slice_axis; got {spatial_dims}, {slice_axis}.")
        self.spatial_dims, self.in_channels, self.integration_steps = spatial_dims, in_channels, integration_steps
        # Slices go first in memory, so that convolutions run along long rows.
        self.axes = sorted(range(spatial_dims), key=lambda axis: slice_axis is None or axis != slice_axis % 3)
        self.stencil = stencil = Stencil(spatial_dims, slice_axis is not None)
        self.schedule = [*reversed(range(levels)), *[0] * refinements]
        rates = stencil.in_plane(spatial_rate)

        def adaptive_filter(inputs: int, outputs: int, norm: Norm) -> nn.Module:
            if grid == "conv":
                return _convolutions_of_equal_cost(stencil, outputs, range_bins / math.prod(rates))
            block = BilateralGridBlock if grid == "bilateral" else DeepBilateralGridBlock
            return block(spatial_dims, inputs, outputs, rates, range_bins, norm, architecture == "efficient")

        self.features, extra = features, 0 if features is None else features.out_channels
        self.encoder: PlainEncoder | PyramidEncoder
        self.decoders = nn.ModuleList()
        if architecture == "paper":
            feature_channels = encoder_channels[-1]
            self.encoder = PlainEncoder(stencil, [in_channels + extra, *encoder_channels], levels, "instance")
            shared = adaptive_filter(3**spatial_dims, channels, "instance")
            self.decoders.append(PlainDecoder(stencil, shared, channels, "instance"))
        else:
            self.encoder = PyramidEncoder(stencil, in_channels, encoder_channels, feature_channels, levels, None, extra)
            for _ in self.schedule:
                own = None if grid == "none" else adaptive_filter(grid_channels, grid_channels, None)
                widths = feature_channels, channels, grid_channels
                self.decoders.append(SkipDecoder(stencil, own, *widths, None, relative_costs=features is not None))
        self.carry = make_carry(carry, spatial_dims, feature_channels)
        self.gated = architecture == "efficient"
        self.guidance = GuidanceMLP(in_channels + (feature_channels if num_classes else 0))
        logits = num_classes * math.prod(self.encoder.stem_stride)
        self.segmenter = Conv(feature_channels, logits, stencil.in_plane(3)) if num_classes else None

    def forward(self, x: Tensor, fixed: Tensor | None = None) -> Tensor:
        moving, fixed = self._split(x, fixed)
        encoding, batch = self.encode(torch.cat([moving, fixed])), moving.shape[0]
        halves = encoding.select(slice(batch)), encoding.select(slice(batch, None))
        return self.decode(*halves, moving.shape[2:])

    def __prepare_scriptable__(self) -> None:
        raise ValueError("AdaCostNet is traced, not scripted. Give ckpt_export --use_trace True and --input_shape.")

    def both_ways(self, x: Tensor, fixed: Tensor | None = None) -> Estimate:
        """Both directions for one pass through the encoder, with the guides and logits that training needs."""
        moving, fixed = self._split(x, fixed)
        encoding, batch, shape = self.encode(torch.cat([moving, fixed])), moving.shape[0], moving.shape[2:]
        field = self.decode(encoding, encoding.select(batch), shape)
        guide = crop(self._user_order(resize(encoding.guide, encoding.image.shape[2:])), shape)
        if self.segmenter is None:
            return Estimate(field, guide)
        logits = depth_to_space(self.segmenter(encoding.features[0]), self.encoder.stem_stride)
        return Estimate(field, guide, crop(self._user_order(logits), shape))

    def encode(self, images: Tensor) -> Encoding:
        images = plain(images).permute(0, 1, *[2 + axis for axis in self.axes])
        # `index` has the compiler specialise on the shape; it cannot trace the pyramid's sizes symbolically.
        spare = [
            -operator.index(n) % stride for n, stride in zip(images.shape[2:], self.encoder.total_stride, strict=True)
        ]
        images = F.pad(images, [side for extra in reversed(spare) for side in (0, extra)]).contiguous()
        known = self._describe(images)
        # Centred, since the efficient encoder has no norm.
        features = recomputed(images, self.encoder, 3 * images - 1, known)
        if self.features is not None and known is not None and self.gated:
            features = self.features.seed(features, known, images)
        seen = resize(images, features[0].shape[2:])
        if self.segmenter is not None:
            seen = torch.cat([seen.movedim(1, -1).to(features[0].dtype), features[0].movedim(1, -1)], -1).movedim(-1, 1)
        return Encoding(images, features, self.guidance(seen))

    def decode(self, moving: Encoding, fixed: Encoding, shape: Sequence[int]) -> Tensor:
        """The field between two encoded batches of images of `shape`."""
        gate = self._change(moving, fixed) if self.gated else None
        field, coarser = None, None
        for step, level in enumerate(self.schedule):
            target, warped = fixed.features[level], moving.features[level]
            size = target.shape[2:]
            here = Level(target, resize(fixed.guide, size))
            if field is not None:
                field = field if field.shape[2:] == size else self.carry(field, coarser, here)
                warped = warp(warped, field, padding_mode="zeros")
            velocity = precise(
                recomputed(fixed.image, self.decoders[step % len(self.decoders)], target, warped, here.guide)
            )
            if gate is not None:
                velocity = velocity * resize(gate, size)
            residual = integrate_velocity(velocity, self.integration_steps)
            field, coarser = residual if field is None else compose(field, residual), here
        assert field is not None
        field = torch.stack([field[:, self.axes.index(axis)] for axis in range(self.spatial_dims)], dim=1)
        return crop(resize_field(self._user_order(field), self._user_order(fixed.image).shape[2:]), shape)

    def _describe(self, images: Tensor) -> Tensor | None:
        if self.features is None:
            return None
        size = [n // stride for n, stride in zip(images.shape[2:], self.encoder.stem_stride, strict=True)]
        features = self.features(self._user_order(images), [size[self.axes.index(a)] for a in range(len(size))])
        return features.permute(0, 1, *[2 + axis for axis in self.axes])

    def _change(self, moving: Encoding, fixed: Encoding) -> Tensor:
        """Near 1 wherever the images differ, and 0 where they are the same: equal images give exactly no motion."""
        difference = (precise(moving.image) - fixed.image).abs().mean(1, keepdim=True)
        for level in fixed.features:
            difference = resize(difference, level.shape[2:])
        return torch.tanh(box_mean(difference, self.stencil.in_plane(5)) / _FAINTEST_CHANGE)

    def _user_order(self, tensor: Tensor) -> Tensor:
        return tensor.permute(0, 1, *[2 + self.axes.index(axis) for axis in range(self.spatial_dims)])

    def _split(self, x: Tensor, fixed: Tensor | None) -> tuple[Tensor, Tensor]:
        moving = plain(x)
        moving, fixed = (
            (moving[:, : self.in_channels], moving[:, self.in_channels :]) if fixed is None else (moving, fixed)
        )
        if moving.shape != fixed.shape or moving.shape[1] != self.in_channels or moving.ndim != self.spatial_dims + 2:
            raise ValueError(
                f"Expected two {self.spatial_dims}D images (B, {self.in_channels}, *spatial) of one shape, "
                f"got {tuple(moving.shape)} and {tuple(fixed.shape)}."
            )
        return moving, plain(fixed)


def _convolutions_of_equal_cost(stencil: Stencil, channels: int, nodes_per_voxel: float) -> PlainConvBlock:
    kernel, grid_taps = stencil.in_plane(3), 18 if stencil.spatial_dims == 3 else 27
    return PlainConvBlock(channels, max(1, round(channels * nodes_per_voxel * grid_taps / math.prod(kernel))), kernel)
