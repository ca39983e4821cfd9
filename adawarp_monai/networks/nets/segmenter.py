"""A small segmenter, and the slot through which any frozen one feeds a registration network."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adawarp_monai.networks.nets.descriptors import Descriptor, MindDescriptor
from adawarp_monai.networks.nets.encoders import PyramidEncoder
from adawarp_monai.networks.nets.stencil import Stencil
from adawarp_monai.ops.sampling import shrink
from adawarp_monai.ops.tensors import crop, plain, precise

_LEAST_LOGIT = -8.0  # below the winner's; further down, logits say nothing about distance to the structure


class PyramidSegmenter(nn.Module):
    """Images in [0, 1], with sides divisible by `2 ** len(channels)`, to logits at half resolution."""

    def __init__(
        self, spatial_dims: int, out_channels: int, channels: Sequence[int] = (32, 48, 48, 64), in_channels: int = 1
    ) -> None:
        super().__init__()
        self.encoder = PyramidEncoder(Stencil(spatial_dims, False), in_channels, channels, out_channels, 1, None)

    def forward(self, image: Tensor) -> Tensor:
        return self.encoder(3 * plain(image) - 1)[0]


class FrozenSegmenter(Descriptor):
    """Any segmentation network's pre-softmax output as features in [-1, 1]. It never trains.

    Args:
        network: takes `(B, C, *spatial)` and returns logits over the same extent, at any resolution.
        out_channels: the number of logits.
        divisible: images are padded to a multiple of this.
        transform: from the model's images in [0, 1] to the intensities that `network` expects.
        flip: spatial axes to reverse for `network`. Working grids run LPS, so one that expects RAS needs `(0, 1)`.
    """

    def __init__(
        self,
        network: nn.Module,
        out_channels: int,
        divisible: int = 16,
        transform: Callable[[Tensor], Tensor] | None = None,
        flip: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.network, self.out_channels, self.divisible = network.eval().requires_grad_(False), out_channels, divisible
        self.transform, self.flip = transform, [2 + axis for axis in flip]

    def train(self, mode: bool = True) -> "FrozenSegmenter":
        return super().train(False)

    def memberships(self, features: Tensor) -> Tensor:
        """Four times the softmax at a temperature of 2."""
        return 4 * (features.movedim(1, -1) * (-_LEAST_LOGIT / 4)).softmax(-1).movedim(-1, 1)

    def comparable(self, features: Tensor, image: Tensor) -> Tensor:
        """The memberships, and where the segmenter sees only background, intensity and (in 3D) MIND."""
        shares, shape = self.memberships(features).movedim(1, -1), features.shape[2:]
        looks = [4 * shrink(image, shape), *([MindDescriptor()(image[:, :1], shape)] if image.ndim == 5 else [])]
        background = shares[..., :1] / 8
        return torch.cat([shares, *(background * part.movedim(1, -1) for part in looks)], -1).movedim(-1, 1)

    def forward(self, image: Tensor, shape: Sequence[int] | None = None) -> Tensor:
        """Features on `shape` voxels over the image's extent; by default on the image's own."""
        size = image.shape[2:]
        image = image.flip(self.flip) if self.flip else image
        image = F.pad(image, [side for n in reversed(size) for side in (0, -n % self.divisible)])
        logits = precise(self.network(self.transform(image) if self.transform else image)).detach()
        if logits.shape[1] != self.out_channels:
            raise ValueError(f"out_channels is {self.out_channels}, but the segmenter gives {logits.shape[1]} logits.")
        shape = shape or size
        padded = [
            round(int(new * full) / int(old)) for new, full, old in zip(shape, image.shape[2:], size, strict=True)
        ]
        voxels = crop(shrink(logits, padded), shape).movedim(1, -1)
        margins = torch.clamp_min(voxels - voxels.logsumexp(-1, keepdim=True), _LEAST_LOGIT)
        features = (1 - margins * (2 / _LEAST_LOGIT)).movedim(-1, 1)
        return features.flip(self.flip) if self.flip else features
