"""Gradient refinement: Adam on a smoothed grid of nodes, against the features' mismatch and the field's strain."""

import itertools

import numpy as np
import torch
from torch import Tensor

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.ops.fields import unfold
from adawarp_monai.ops.filtering import gaussian_blur
from adawarp_monai.ops.sampling import mismatch, sample, shrink
from adawarp_monai.ops.tensors import channels_last
from adawarp_monai.registration.features import FeaturePair
from adawarp_monai.registration.tune import T


def refine(pair: FeaturePair, found: Field | None, smoothness: float) -> Field:
    """A fold-free field that starts from `found`."""
    for detail, node, steps in T['levels']:
        nodes = pair.grid_at(node)
        start = pair.fixed.new_zeros(1, 3, *nodes.shape) if found is None else found.on(nodes).tensor
        weight = pair.at(node).weight(found)
        field = _descend(pair.at(detail), nodes, channels_last(start), weight, node * pair.voxel_size, smoothness, steps, T['lr'] * detail / node)
        found = Field(unfold(field, T['floor']), nodes)
    assert found is not None
    return found


def _descend(
    level: FeaturePair, nodes: Grid, start: Tensor, weight: Tensor, node_size: float, smoothness: float, steps: int, rate: float
) -> Tensor:
    views = _views(level, nodes)
    lengths = nodes.spacing / node_size  # over 1 between thick slices
    sigma, length = (T['sig'] / lengths).tolist(), start.new_tensor(lengths).view(1, 3, 1, 1, 1)
    to_level = start.new_tensor(nodes.spacing / level.grid.spacing).view(1, 3, 1, 1, 1)
    # Constants are laid out like the field, since broadcasting over three channels is slow.
    length, to_level, pull = (torch.empty_like(start).copy_(part) for part in (length, to_level, weight * to_level / length))
    coverage = torch.empty_like(start).copy_(1 / gaussian_blur(torch.ones_like(weight), sigma)) / length
    stiffness = length * (T['lam'] * smoothness)
    change, mean, square = (torch.zeros_like(start) for _ in range(3))
    field = start
    for step in range(steps):
        fixed, matrix = views[step % len(views)]
        gradient = mismatch(fixed, level.moving, field * to_level, matrix)[1].mul_(pull)
        _add_strain_gradient(gradient, field * stiffness, lengths)
        gradient = gaussian_blur(gradient, sigma)
        mean.lerp_(gradient, max(1 - T['b1'], 1 / (step + 1)))
        square.lerp_(gradient.square_(), max(0.02, 1 / (step + 1)))
        change.addcdiv_(mean, square.sqrt().add_(T['eps']), value=-rate * min(1, 2.5 * (1 - step / steps)))
        field = torch.addcmul(start, gaussian_blur(change, sigma), coverage)
    return field


def _views(level: FeaturePair, nodes: Grid) -> list[tuple[Tensor, np.ndarray]]:
    """Features finer than the nodes are read at one corner of each node's cell a step, and the corners take turns."""
    centres = nodes.indices_in(level.grid)
    corners = [(-step / 4, step / 4) if step > 1.3 else (0,) for step in np.diag(centres)[:3]]
    shifts = list(itertools.product(*corners))
    shifts = [shifts[index] for index in sorted(range(len(shifts)), key=lambda index: (min(index, len(shifts) - 1 - index), index))]
    matrices = [centres + np.outer([*shift, 0], [0, 0, 0, 1]) for shift in shifts]
    return [(sample(level.fixed, matrix=matrix, shape=nodes.shape), matrix) for matrix in matrices]


def _add_strain_gradient(gradient: Tensor, field: Tensor, lengths: np.ndarray) -> None:
    for dim, length in enumerate(lengths, start=2):
        if (count := field.shape[dim] - 1) > 0:
            strain = field.diff(dim=dim)
            gradient.narrow(dim, 0, count).sub_(strain, alpha=length**-2)
            gradient.narrow(dim, 1, count).add_(strain, alpha=length**-2)
