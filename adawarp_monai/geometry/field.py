"""The displacement field type."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree
from torch import Tensor

from adawarp_monai.geometry.grid import RAS_TO_LPS, Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.resampling import map_vectors, resample, slabs
from adawarp_monai.ops.fields import jacobian_determinant, preimage
from adawarp_monai.ops.tensors import precise

_SEARCH_NODES = 32


@dataclass(frozen=True, eq=False)
class Field:
    """A map from fixed points to moving points: `warped(x) = moving(x + u(x))`.

    `tensor` is `(1, 3, X, Y, Z)` on `grid`, in its voxels, channel i along array axis i.
    """

    tensor: Tensor
    grid: Grid

    @classmethod
    def of(cls, vectors: Tensor, grid: Grid) -> "Field":
        """From a 2D or 3D field in voxels, with or without a batch axis of length 1."""
        dims = grid.spatial_dims
        if tuple(vectors.shape) not in ((dims, *grid.shape[:dims]), (1, dims, *grid.shape[:dims])):
            raise ValueError(f"Expected one field of shape {(dims, *grid.shape[:dims])}, got {tuple(vectors.shape)}.")
        tensor = precise(vectors).reshape(1, dims, *grid.shape)
        return cls(tensor if dims == 3 else torch.cat([tensor, torch.zeros_like(tensor[:, :1])], dim=1), grid)

    @classmethod
    def from_lps(cls, vectors: np.ndarray, grid: Grid) -> "Field":
        """From ITK's vectors: `(X, Y, Z, ndim)` in LPS millimetres."""
        millimetres = torch.zeros(1, *grid.shape, 3)
        millimetres.numpy()[0, ..., : vectors.shape[-1]] = vectors
        return cls(map_vectors(millimetres.movedim(-1, 1), np.linalg.inv(RAS_TO_LPS @ grid.affine)), grid)

    @property
    def shape(self) -> torch.Size:
        return self.tensor.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.tensor.detach().cpu().numpy(), dtype, copy=copy)

    def cpu(self) -> "Field":
        return Field(self.tensor.cpu(), self.grid)

    def squeezed(self) -> Tensor:
        """`(ndim, *spatial)`, without the third axis and component of a 2D field."""
        return self.tensor[0] if self.grid.spatial_dims == 3 else self.tensor[0, :2, :, :, 0]

    def to_lps(self) -> np.ndarray:
        """ITK's vectors: `(X, Y, Z, ndim)` in LPS millimetres."""
        millimetres = map_vectors(self.tensor.detach(), RAS_TO_LPS @ self.grid.affine)
        return millimetres[0, : self.grid.spatial_dims].movedim(0, -1).cpu().numpy()

    def on(self, grid: Grid) -> "Field":
        """The same motion on another grid: vectors are rescaled, turned and flipped with the axes."""
        turn = self.grid.indices_in(grid)
        if math.prod(grid.shape) < math.prod(self.grid.shape):  # turn the vectors where there are fewer
            return Field(map_vectors(resample(self.tensor, self.grid, grid), turn), grid)
        return Field(resample(map_vectors(self.tensor, turn), self.grid, grid), grid)

    def jacobian(self) -> Image:
        """det J by central differences, a slab at a time."""
        determinant = np.empty(self.grid.shape, np.float32)
        for rows, _ in slabs(self.grid):
            start = max(rows.start - 1, 0)
            slab = jacobian_determinant(self.tensor[:, :, start : rows.stop + 1].detach())[0, 0]
            determinant[rows] = slab[rows.start - start : rows.stop - start].cpu().numpy()
        return Image(determinant, self.grid, "jacobian")

    def warp(self, image: Image, fill: float = 0.0) -> Image:
        """A moving image on this grid, interpolated linearly. Its NaN voxels count as outside it."""
        values = image.tensor.nan_to_num(fill, fill, fill) if image.has_gaps else image.tensor
        warped = resample(values.to(self.tensor.device), image.grid, self.grid, self.tensor, fill=fill)
        return Image(warped[0, 0].cpu().numpy(), self.grid, image.name)

    def warp_labels(self, labels: Image) -> Image:
        """A moving label map on this grid, with its values and type."""
        if labels.array.flags.f_contiguous:  # as files store it; reordering a large map takes a second
            reversed_axes = Grid(labels.grid.shape[::-1], labels.grid.affine[:, [2, 1, 0, 3]])
            labels = Image(labels.array.T, reversed_axes, labels.name)
        array = np.require(labels.array, labels.array.dtype.newbyteorder("="), ["C", "W"])
        bits = torch.from_numpy(array.view("uint8" if array.itemsize == 1 else f"i{array.itemsize}"))[None, None]
        moved = resample(bits.to(self.tensor.device), labels.grid, self.grid, self.tensor, "nearest", fill=0)
        return Image(moved[0, 0].cpu().numpy().view(array.dtype), self.grid, labels.name)

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Fixed points `(N, 3)` in RAS mm to their places in the moving image."""
        indices = self.grid.to_indices(points)
        return self.grid.to_world(indices + self._at(indices))

    def unmap_points(self, points: np.ndarray) -> np.ndarray:
        """Moving points to their places in the fixed image, by Newton's method from the nearest mapped voxel."""
        coarse = self.grid.resized([min(n, _SEARCH_NODES) for n in self.grid.shape])
        nodes = self.grid.to_indices(coarse.to_world(np.indices(coarse.shape).reshape(3, -1).T))
        goal = self.grid.to_indices(points)
        nearest = KDTree((nodes + self._at(nodes)) * self.grid.spacing).query(goal * self.grid.spacing)[1]
        wanted, start = (torch.tensor(part, device=self.tensor.device).float() for part in (goal, nodes[nearest]))
        return self.grid.to_world(preimage(self.tensor.detach(), wanted, start).double().cpu().numpy())

    def _at(self, indices: np.ndarray) -> np.ndarray:
        vectors = self.tensor[0].detach().cpu().numpy()
        return np.stack([map_coordinates(part, indices.T, float, order=1, mode="nearest") for part in vectors], axis=1)
