"""Gradient refinement: Adam on a smoothed grid of nodes, against the features' mismatch and the field's strain."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.ops.fields import unfold
from adawarp_monai.ops.filtering import gaussian_blur
from adawarp_monai.ops.sampling import mismatch, sample
from adawarp_monai.ops.tensors import channels_last
from adawarp_monai.registration.features import FeaturePair


class Level(NamedTuple):
    """Sizes are in working voxels: of the features' voxels, and between nodes."""

    detail: int
    node: int
    steps: int


ALL_LEVELS = Level(3, 4, 30), Level(2, 2, 24), Level(1, 2, 40)
FINEST_LEVEL = ALL_LEVELS[-1:]
_STIFFNESS = 0.17
_STEP = 0.5  # in feature voxels
_FAINT_GRADIENT = 1e-2  # below this, steps shrink with the gradient
_PERFECT = 1e-6
_LEAST_DETERMINANT = 0.1  # at the nodes; the margin keeps the interpolated field from folding between them


def refine(pair: FeaturePair, found: Field | None, smoothness: float, levels: Sequence[Level]) -> Field | None:
    """A fold-free field that starts from `found`."""
    for level in levels:
        nodes = pair.grid_at(level.node)
        start = pair.fixed.new_zeros(1, 3, *nodes.shape) if found is None else found.on(nodes).tensor
        field = _descend(pair, level, channels_last(start), pair.at(level.node).weight(found), smoothness)
        found = Field(unfold(field, _LEAST_DETERMINANT), nodes)
    return found


def _descend(pair: FeaturePair, level: Level, start: Tensor, weight: Tensor, smoothness: float) -> Tensor:
    features, nodes = pair.at(level.detail), pair.grid_at(level.node)
    views = _views(features, nodes)
    lengths = nodes.spacing / (level.node * pair.voxel_size)  # over 1 between thick slices
    sigma = (1 / lengths).tolist()

    def like_field(values: Tensor | np.ndarray) -> Tensor:  # broadcasting over three adjacent channels is slow
        return torch.empty_like(start).copy_(
            values if isinstance(values, Tensor) else start.new_tensor(values).view(3, 1, 1, 1)
        )

    length, to_features = like_field(lengths), like_field(nodes.spacing / features.grid.spacing)
    pull, stiffness = weight * to_features / length, length * (_STIFFNESS * smoothness)
    coverage = like_field(1 / gaussian_blur(torch.ones_like(weight), sigma)) / length
    change, mean, square = (torch.zeros_like(start) for _ in range(3))
    field = start
    for step in range(level.steps):
        fixed, matrix = views[step % len(views)]
        errors, gradient = mismatch(fixed, features.moving, field * to_features, matrix)
        if step == 0 and errors.max() < _PERFECT:  # Adam would blow rounding errors up into whole steps
            break
        gradient.mul_(pull)
        _add_strain_gradient(gradient, field * stiffness, lengths)
        gradient = gaussian_blur(gradient, sigma)
        mean.lerp_(gradient, max(0.1, 1 / (step + 1)))
        square.lerp_(gradient.square_(), max(0.02, 1 / (step + 1)))
        rate = _STEP * level.detail / level.node * min(1, 2.5 * (1 - step / level.steps))
        change.addcdiv_(mean, square.sqrt().add_(_FAINT_GRADIENT), value=-rate)
        field = torch.addcmul(start, gaussian_blur(change, sigma), coverage)
    return field


def _views(level: FeaturePair, nodes: Grid) -> list[tuple[Tensor, np.ndarray]]:
    """Features finer than the nodes are read at one corner of each node's cell a step, and the corners take turns."""
    centres = nodes.indices_in(level.grid)
    corners = [(-step / 4, step / 4) if step > 1.3 else (0,) for step in np.diag(centres)[:3]]
    shifts = list(itertools.product(*corners))
    shifts = [shifts[-1 - turn // 2 if turn % 2 else turn // 2] for turn in range(len(shifts))]  # opposites in pairs
    matrices = [centres + np.outer([*shift, 0], [0, 0, 0, 1]) for shift in shifts]
    return [(sample(level.fixed, matrix=matrix, shape=nodes.shape), matrix) for matrix in matrices]


def _add_strain_gradient(gradient: Tensor, field: Tensor, lengths: np.ndarray) -> None:
    for dim, length in enumerate(lengths, start=2):
        if (count := field.shape[dim] - 1) > 0:
            strain = field.diff(dim=dim)
            gradient.narrow(dim, 0, count).sub_(strain, alpha=length**-2)
            gradient.narrow(dim, 1, count).add_(strain, alpha=length**-2)
