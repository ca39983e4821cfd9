"""A whole registration, kept small: an affine map after a deformation on a coarse grid."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.resampling import map_vectors, resample, slabs
from adawarp_monai.ops.fields import preimage
from adawarp_monai.ops.sampling import positions, sample

_INVERSE_VOXELS = 4e6
_FITTING_STEPS = 4


@dataclass(frozen=True, eq=False)
class Transform:
    """`moving point = affine @ (x + deformation(x))`, for fixed points `x` in RAS mm."""

    affine: np.ndarray
    deformation: Field | None = None

    def field_on(self, grid: Grid) -> Field:
        """The whole transform as one field."""
        return _with_affine(self.deformation, grid, self.affine)

    def inverse_on(self, grid: Grid, fixed: Grid) -> Field:
        """The inverse of `field_on(fixed)`, on a grid of the moving image."""
        back = np.linalg.inv(self.affine)
        if self.deformation is None:
            return _with_affine(None, grid, back)
        # Solved between the affine map and the deformation, then carried back to the moving image's place.
        nodes = moved(grid.coarsened(_INVERSE_VOXELS), back)
        forward = self.deformation.on(fixed.coarsened(_INVERSE_VOXELS))
        goal = voxel_positions(nodes.indices_in(forward.grid), nodes.shape, forward.tensor).reshape(-1, 3)
        shifts = (preimage(forward.tensor, goal) - goal).reshape(1, *nodes.shape, 3).movedim(-1, 1)
        undo = _fit_round_trip(Field(map_vectors(shifts, forward.grid.indices_in(nodes)), nodes), forward)
        return _with_affine(Field(undo.tensor, moved(nodes, self.affine)), grid, back)


def moved(grid: Grid, affine: np.ndarray) -> Grid:
    """The grid carried along by a world affine."""
    return replace(grid, affine=affine @ grid.affine)


def voxel_positions(matrix: np.ndarray, shape: tuple[int, ...], like: Tensor) -> Tensor:
    """`matrix @ x` for every voxel, as `(*shape, 3)`."""
    return torch.stack(torch.broadcast_tensors(*positions(None, matrix, shape, like)), dim=-1)


def _fit_round_trip(undo: Field, forward: Field) -> Field:
    """An inverse that is exact at its nodes errs between them where tissue shrinks. Least squares shares that out."""
    matrix = forward.grid.indices_in(undo.grid)
    there = map_vectors(forward.tensor, matrix)
    lands = resample(torch.ones_like(undo.tensor[:, :1]), undo.grid, forward.grid, forward.tensor, fill=0)
    with torch.enable_grad():
        ones = torch.ones_like(undo.tensor[:, :1], requires_grad=True)
        arrivals = torch.autograd.grad((sample(ones, there, matrix) * lands).sum(), ones)[0]
        back = undo.tensor.requires_grad_()
        for _ in range(_FITTING_STEPS):
            error = ((sample(back, there, matrix) + there).square() * lands).sum() / 2
            back = (back - 1.5 * torch.autograd.grad(error, back)[0] / (arrivals + 0.3)).detach().requires_grad_()
    return Field(back.detach(), undo.grid)


def _with_affine(deformation: Field | None, grid: Grid, affine: np.ndarray) -> Field:
    """The affine part is added on the final grid, where it stays exact up to the faces."""
    in_voxels = moved(grid, affine).indices_in(grid)
    if deformation is None:
        vectors = torch.zeros(1, *grid.shape, 3).movedim(-1, 1)
    else:
        turned = map_vectors(deformation.tensor, in_voxels @ deformation.grid.indices_in(grid))
        vectors = resample(turned, deformation.grid, grid)
    if not np.array_equal(in_voxels, np.eye(4)):
        for rows, slab in slabs(grid):
            shift = (in_voxels - np.eye(4)) @ slab.indices_in(grid)
            vectors[0, :, rows].movedim(0, -1).add_(voxel_positions(shift, slab.shape, vectors))
    return Field(vectors, grid)
