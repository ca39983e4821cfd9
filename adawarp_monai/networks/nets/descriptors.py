"""What a registration network may know of each image before it has learnt anything."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adawarp_monai.ops.mind import mind
from adawarp_monai.ops.sampling import resize, shrink

_LEARNT_SHARE = 0.3


class Descriptor(nn.Module):
    """For `AdaCostNet`'s `features`: `forward(image, shape)` gives `out_channels` fixed features on `shape` voxels."""

    out_channels: int
    learnt_limit = 8.0  # an encoder without norms can answer a rare input with features in the thousands

    def comparable(self, features: Tensor, image: Tensor) -> Tensor:
        """The features in a form whose differences measure a mismatch."""
        return features

    def seed(self, pyramid: list[Tensor], features: Tensor, image: Tensor) -> list[Tensor]:
        """Adds the features to each level of learnt ones, so that the cost volumes mean something from the start."""
        width, voxels = pyramid[0].shape[1], self.comparable(features, image).movedim(1, -1)
        voxels = F.pad(voxels, (0, -voxels.shape[-1] % width))
        if voxels.shape[-1] > width:
            voxels = voxels.unflatten(-1, (-1, width)).sum(-2)
        known, seeded = voxels.movedim(-1, 1), []
        for learnt in pyramid:
            known = resize(known, learnt.shape[2:])
            seeded.append(
                known.to(learnt.dtype).add(learnt.clamp(-self.learnt_limit, self.learnt_limit), alpha=_LEARNT_SHARE)
            )
        return seeded


class MindDescriptor(Descriptor):
    """MIND, for volumes. It hardly depends on contrast, which a network would need hours to learn."""

    out_channels = 12
    learnt_limit = 48.0  # beside MIND, the learnt features do most of the work

    def forward(self, image: Tensor, shape: Sequence[int]) -> Tensor:
        with torch.autocast("cuda" if image.is_cuda else "cpu", enabled=False):
            return 4 * shrink(mind(image), shape) - 2
