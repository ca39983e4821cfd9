"""MIND, the modality-independent neighbourhood descriptor (Heinrich et al., MICCAI 2013)."""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from adawarp_monai.ops.filtering import separable_filter
from adawarp_monai.ops.tensors import channels_last, crop, precise


def mind(image: Tensor, axes: Sequence[int] = (0, 1, 2), noise: float = 0.5) -> Tensor:
    """Twelve self-similarities in (0, 1] at each voxel of `(B, 1, X, Y, Z)`, over three `axes` or a plane of two.

    `noise`, as a share of the mean patch distance, keeps flat regions from amplifying their noise.
    """
    padded = F.pad(precise(image), [2] * 6, mode="replicate")[:, 0]

    def shifted(step: tuple[int, ...]) -> Tensor:
        offset = dict(zip(axes, step, strict=True))
        return crop(padded, image.shape[2:], [2 + offset.get(axis, 0) for axis in range(3)])

    distances = padded.new_empty(len(image), 12, *image.shape[2:])
    for channel, (first, second) in enumerate(_pairs(len(axes))):
        torch.sub(shifted(first), shifted(second), out=distances[:, channel])
    distances = separable_filter(distances.square_(), tuple((1.0,) * (3 if axis in axes else 1) for axis in range(3)))
    distances -= distances.amin(1, keepdim=True)
    spread = distances.mean(1, keepdim=True)
    spread += noise * spread.mean((2, 3, 4), keepdim=True) + 1e-12
    return channels_last(distances.div_(spread.neg_()).exp_())


def _pairs(dims: int) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """The neighbours whose patches are compared: those across each edge of the octahedron around a voxel."""
    faces = [step for step in itertools.product((-1, 0, 1), repeat=dims) if sum(map(abs, step)) == 1]
    pairs = [(a, b) for a, b in itertools.combinations(faces, 2) if any(i + j for i, j in zip(a, b, strict=True))]
    if dims == 2:  # a square has only four edges, so add its spokes, near and far
        pairs += [((0, 0), tuple(reach * i for i in step)) for step in faces for reach in (1, 2)]
    return pairs
