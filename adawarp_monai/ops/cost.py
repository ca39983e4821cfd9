"""The local cost volume."""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from adawarp_monai.ops.kernels.cost import FusedCostVolume
from adawarp_monai.ops.kernels.runtime import kernels_apply
from adawarp_monai.ops.kernels.search import fused_best_offsets
from adawarp_monai.ops.tensors import crop, precise

Offsets = tuple[tuple[int, ...], ...]


def box_offsets(radii: Sequence[int]) -> Offsets:
    """Every whole step within `radii`, the last axis changing fastest."""
    return tuple(itertools.product(*(range(-radius, radius + 1) for radius in radii)))


def cost_volume(fixed: Tensor, moving: Tensor, offsets: Offsets) -> Tensor:
    """One channel an offset: `-mean_c |fixed(x) - moving(x + offset)|`, with zeros beyond the moving image."""
    fixed, moving = precise(fixed), precise(moving)
    if fixed.shape != moving.shape or len(offsets[0]) != fixed.ndim - 2:
        raise ValueError(
            f"Expected two {len(offsets[0])}D feature maps of one shape, "
            f"got {tuple(fixed.shape)} and {tuple(moving.shape)}."
        )
    if kernels_apply(fixed, moving):
        return FusedCostVolume.apply(fixed, moving, offsets)
    reach = max([abs(step) for offset in offsets for step in offset])
    padded = F.pad(moving, [reach] * 2 * (fixed.ndim - 2))
    shifted = [crop(padded, fixed.shape[2:], [reach + step for step in offset]) for offset in offsets]
    return torch.stack([-(fixed - neighbour).abs().mean(1) for neighbour in shifted], dim=1)


def best_offsets(scores: Tensor, offsets: Offsets, prior: Tensor, pulls: Sequence[float]) -> Tensor:
    """For a 3D cost volume, the field of offsets that maximise `score - sum(pulls * (offset - prior)^2)`.

    Totals within one part in 2,000 may tie.
    """
    steps, weights = scores.new_tensor(offsets), scores.new_tensor(pulls)
    if len(offsets) <= 4096 and kernels_apply(scores, prior):
        return fused_best_offsets(scores, steps, prior, weights)
    attraction = 2 * (prior.movedim(1, -1) * weights) @ steps.T - (steps.square() * weights).sum(1)
    return steps[(scores.movedim(1, -1) + attraction).argmax(-1)].movedim(-1, 1)
