"""Ada-ConvexAdam's discrete stage: cost volumes, filtered in the bilateral grid, and coupled convex smoothing."""

import torch
import torch.nn.functional as F
from torch import Tensor

from adawarp_monai.geometry.field import Field
from adawarp_monai.networks.blocks.bilateral import BilateralGridFilter
from adawarp_monai.ops.cost import Offsets, best_offsets, box_offsets, cost_volume
from adawarp_monai.ops.fields import compose, integrate_velocity
from adawarp_monai.ops.filtering import gaussian_blur
from adawarp_monai.ops.sampling import shrink, warp
from adawarp_monai.ops.tensors import crop
from adawarp_monai.registration.features import FeaturePair

_PULLS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)  # ConvexAdam's schedule
_PULL_SCALE = 1 / 24  # its costs are sums over twelve channels, and ours are means
_LEVELS = ((6, 4), (3, 2))  # node spacing in voxels, and search radius in nodes
_RANGE_BINS = 6
_LEAST_NODES = 8


def search(pair: FeaturePair, smoothness: float, bilateral: bool) -> Field | None:
    """A coarse field, from searches at ever finer node spacings. None if the image is too small for any."""
    found = None
    for factor, reach in _LEVELS:
        level = pair.at(factor)
        grid = level.grid
        if max(grid.shape) < _LEAST_NODES:
            continue
        moving = level.moving
        if found is not None:
            moving = shrink(warp(pair.at(2).moving, found.on(pair.grid_at(2)).tensor), grid.shape)
        nodes_per_step = factor * pair.voxel_size / grid.spacing  # under 1 between thick slices
        radii = [min(int(reach * share + 0.5), n - 1) for share, n in zip(nodes_per_step, grid.shape, strict=True)]
        offsets = box_offsets(radii)
        offsets += ((0, 0, 0),) * (-len(offsets) % 16)  # whole vectors for the kernels
        scores = _scores(level.fixed, moving, radii, offsets) * level.weight(found)
        if bilateral:
            scores = BilateralGridFilter(3, 1, _RANGE_BINS, nodes_per_step.tolist(), 1.0)(scores, level.fixed_image)
        else:
            scores = gaussian_blur(scores, nodes_per_step.tolist(), renormalise=True)
        step = torch.zeros(1, 3, *grid.shape, device=scores.device)
        for pull in _PULLS:
            chosen = best_offsets(scores, offsets, step, (pull * smoothness * _PULL_SCALE / nodes_per_step**2).tolist())
            step = gaussian_blur(chosen, nodes_per_step.tolist(), renormalise=True)
        step = integrate_velocity(step, 3)
        found = Field(step if found is None else compose(found.on(grid).tensor, step), grid)
    return found


def _scores(fixed: Tensor, moving: Tensor, radii: list[int], offsets: Offsets) -> Tensor:
    """The cost volume with the faces repeated outward, so that leaving the image is neither cheap nor dear."""
    margins = [radius for radius in reversed(radii) for _ in range(2)]
    scores = cost_volume(F.pad(fixed, margins, "replicate"), F.pad(moving, margins, "replicate"), offsets)
    return crop(scores, fixed.shape[2:], radii)
