"""Splat and slice at scattered points, where `ops.bilateral` works on whole images."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


class Scattered:
    """Points among the nodes of a grid, under the linear kernel. `splat` and `slice` are adjoint.

    `coordinates` is `(N, len(shape))`, in nodes. Those beyond the grid count as on its face.
    """

    def __init__(self, coordinates: Tensor, shape: Sequence[int]) -> None:
        self.shape = tuple(shape)
        self.share = torch.ones_like(coordinates[:, :1])
        self.index = torch.zeros_like(self.share, dtype=torch.long)
        for coordinate, nodes in zip(coordinates.unbind(1), shape, strict=True):
            if nodes > 1:
                coordinate = coordinate.clamp(0, nodes - 1)[:, None]
                lower = coordinate.floor().long().clamp(0, nodes - 2)
                first, upper_share = self.index * nodes + lower, self.share * (coordinate - lower)
                self.index = torch.cat([first, first + 1], 1)
                self.share = torch.cat([self.share - upper_share, upper_share], 1)

    def splat(self, values: Tensor) -> Tensor:
        """Values `(C, N)` to their sums at the nodes, `(C, *shape)`."""
        sums = values.new_zeros(len(values), math.prod(self.shape))
        return sums.index_add_(1, self.index.flatten(), (values[..., None] * self.share).flatten(1)).unflatten(
            1, self.shape
        )

    def slice(self, grid: Tensor) -> Tensor:
        """A grid `(C, *shape)` to its values at the points, `(C, N)`."""
        corners = grid.flatten(1).index_select(1, self.index.flatten()).unflatten(1, self.index.shape)
        return (corners * self.share).sum(2)


def nearest_values(image: Tensor, points: Tensor) -> Tensor:
    """`image` `(*spatial)` at the voxels nearest to `points` `(N, ndim)`. A mask's values stay its own."""
    return image[tuple((points[:, axis] + 0.5).floor().long().clamp(0, n - 1) for axis, n in enumerate(image.shape))]
