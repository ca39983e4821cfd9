"""Where an array's voxels lie in the patient."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from nibabel.orientations import io_orientation

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # its own inverse


@dataclass(frozen=True, eq=False)
class Grid:
    """A shape of three axes and the affine from voxel indices to RAS millimetres.

    A 2D image has `spatial_dims == 2` and a last axis of length 1.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    spatial_dims: int = 3

    @classmethod
    def of(cls, shape: Sequence[int], affine: np.ndarray) -> "Grid":
        """From a 2D or 3D shape, with an affine of either size."""
        dims, full = len(affine) - 1, np.eye(4)
        full[:dims, :dims], full[:dims, 3] = affine[:dims, :dims], affine[:dims, dims]
        return cls((*map(int, shape), 1)[:3], full, len(shape))

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def extent(self) -> np.ndarray:
        return self.spacing * self.shape

    @property
    def centre(self) -> np.ndarray:
        return self.to_world((np.array(self.shape) - 1) / 2)

    @property
    def slice_axis(self) -> int:
        """The axis of length 1, or else the one with the widest spacing."""
        return max(range(3), key=lambda axis: (self.shape[axis] == 1, round(self.spacing[axis], 4), axis))

    def to_world(self, indices: np.ndarray) -> np.ndarray:
        return indices @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_indices(self, points: np.ndarray) -> np.ndarray:
        return (points - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def indices_in(self, other: "Grid") -> np.ndarray:
        """The matrix from this grid's voxel indices to `other`'s. Rounded, so that ties break alike in every copy."""
        return np.round(np.linalg.solve(other.affine, self.affine), 9)

    def matches(self, other: "Grid") -> bool:
        return self.shape == other.shape and np.allclose(self.indices_in(other), np.eye(4), atol=1e-4)

    def resized(self, shape: Sequence[int]) -> "Grid":
        """`shape` voxels over the same extent."""
        steps = np.array(self.shape) / shape
        return self._reindexed(shape, np.diag(steps), (steps - 1) / 2)

    def with_spacing(self, spacing: float | Sequence[float] | np.ndarray) -> "Grid":
        """The nearest whole number of voxels over the same extent. An axis of length 1 stays so."""
        counts = np.maximum(1, np.round(np.round(self.extent / spacing, 4)))
        return self.resized(np.where(np.array(self.shape) == 1, 1, counts).astype(int).tolist())

    def no_finer_than(self, spacing: float) -> "Grid":
        return self.with_spacing(np.maximum(self.spacing, spacing))

    def coarsened(self, voxels: float) -> "Grid":
        """At most about `voxels` voxels, coarsening the finest axes first."""
        spacing, grid = float(self.spacing.min()), self
        while np.prod(grid.shape) > voxels:
            spacing *= 1.03
            grid = self.no_finer_than(spacing)
        return grid

    def window(self, start: Sequence[int], shape: Sequence[int]) -> "Grid":
        """A box of this grid's voxels, which may reach beyond it."""
        return self._reindexed(shape, np.eye(3), np.array(start))

    def centred(self, shape: Sequence[int]) -> "Grid":
        """Cropped or padded about the centre, as by MONAI's `ResizeWithPadOrCrop`."""
        pairs = zip(self.shape, shape, strict=True)
        return self.window([old // 2 - new // 2 if new < old else -((new - old) // 2) for old, new in pairs], shape)

    def canonical(self, slices_last: bool = False) -> "Grid":
        """The same voxels, ordered as near to LPS as they go, however the file stored them."""
        world_axes, signs = io_orientation(RAS_TO_LPS @ self.affine).T
        last = self.slice_axis if slices_last or self.spatial_dims == 2 else None
        order = sorted(range(3), key=lambda axis: (axis == last, world_axes[axis]))
        corner = np.where(signs < 0, np.array(self.shape) - 1, 0)
        return self._reindexed([self.shape[axis] for axis in order], np.diag(signs)[:, order], corner)

    def _reindexed(self, shape: Sequence[int], linear: np.ndarray, offset: np.ndarray) -> "Grid":
        step = np.eye(4)
        step[:3, :3], step[:3, 3] = linear, offset
        return replace(self, shape=tuple(int(n) for n in shape), affine=self.affine @ step)
