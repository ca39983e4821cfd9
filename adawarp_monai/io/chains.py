"""A chain of transforms from files, as one map from fixed points to moving points."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nibabel.affines import apply_affine
from scipy.ndimage import distance_transform_edt

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.resampling import map_vectors, slabs
from adawarp_monai.io import itk_transforms
from adawarp_monai.io.errors import reading
from adawarp_monai.io.fields import FAR_MM, field_of, read_field_and_image
from adawarp_monai.io.volumes import Stored
from adawarp_monai.ops.sampling import sample

_SOLVED_MM = 0.05


@dataclass(frozen=True, eq=False)
class Deformation:
    """A field, and an image on its grid that is 1 where the field is defined."""

    field: Field
    domain: Image

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """As in ITK, a point beyond the grid stays where it is. One where the field is undefined becomes NaN."""
        grid = self.field.grid
        indices = torch.from_numpy(grid.to_indices(points).T.astype(np.float32)).nan_to_num(-1.0)
        vectors = sample(self.filled.tensor, indices[None, :, None, None], np.zeros((3, 4)))
        shift = map_vectors(vectors, grid.affine).reshape(3, -1).T.numpy()
        inside, defined = self._locate(points)
        return points + np.where(inside[:, None], np.where(defined[:, None], shift, np.nan), 0)

    def carry(self, points: np.ndarray, backwards: bool) -> tuple[np.ndarray, np.ndarray]:
        """Landmarks, either way, and which of them the field covers. The others follow its nearest vector."""
        if not backwards:
            return self.filled.map_points(points), self._locate(points)[1]
        moved = self.filled.unmap_points(points)
        solved = np.linalg.norm(self.filled.map_points(moved) - points, axis=1) < _SOLVED_MM
        return moved, solved & self._locate(moved)[1]

    @cached_property
    def filled(self) -> Field:
        """With the nearest defined vector in place of each undefined one, which would spoil interpolation."""
        if self.domain.array.all():
            return self.field
        nearest = distance_transform_edt(~self.domain.array, return_distances=False, return_indices=True)
        return Field(self.field.tensor[:, :, *torch.from_numpy(nearest)], self.field.grid)

    def _locate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which points lie on the grid, and which where the field is defined."""
        voxels = np.floor(np.nan_to_num(self.field.grid.to_indices(points), nan=-1) + 0.5).astype(int)
        inside = ((voxels >= 0) & (voxels < self.field.grid.shape)).all(axis=1)
        return inside, inside & self.domain.array[*(voxels * inside[:, None]).T]


@dataclass(frozen=True, eq=False)
class Chain:
    """Matrices in RAS and deformations, in the order that a fixed point meets them."""

    stages: list[np.ndarray | Deformation]
    dimensions: dict[str, int]  # by the name of each transform that states its own

    @classmethod
    def read(cls, transforms: Sequence[Any]) -> "Chain":
        """From files, `Field`s, ITK images of vectors, and 4x4 matrices in RAS."""
        stages: list[np.ndarray | Deformation] = []
        dimensions = {}
        for source in transforms:
            if isinstance(source, np.ndarray) and source.shape == (4, 4):
                stages.append(source.astype(np.float64))
            elif isinstance(source, str | PathLike) and Path(source).suffix.lower() in itk_transforms.SUFFIXES:
                with reading(Path(source)):
                    parts, dimensions[str(source)] = itk_transforms.read_stages(Path(source))
                    stages += [Deformation(*field_of(p, str(source))) if isinstance(p, Stored) else p for p in parts]
            else:
                stages.append(stage := _deformation(source))
                dimensions[stage.domain.name] = stage.field.grid.spatial_dims
        return cls(stages, dimensions)

    @property
    def deformations(self) -> list[Deformation]:
        return [stage for stage in self.stages if isinstance(stage, Deformation)]

    def check_dims(self, dims: int, name: str) -> None:
        for transform, own in self.dimensions.items():
            if own != dims:
                raise ValueError(f"{name} is {dims}D, but {transform} is a {own}D transform.")

    def inverse(self) -> "Chain":
        if self.deformations:
            raise ValueError(
                f"{self.deformations[0].domain.name} moves images only from the moving side. To move one from the "
                "fixed side, pass the inverse field (inverse_field.nii.gz) and leave out --belongs-to."
            )
        return Chain([np.linalg.inv(np.asarray(stage)) for stage in reversed(self.stages)], self.dimensions)

    def field_on(self, grid: Grid) -> Field:
        """The whole chain as one field, so that an image is interpolated once."""
        match self.stages:
            case [Deformation(field, _)] if field.grid.matches(grid):
                return field
        tensor = torch.empty(1, 3, *grid.shape)
        for rows, slab in slabs(grid):
            points = start = slab.to_world(np.indices(slab.shape).reshape(3, -1).T)
            for stage in self.stages:
                points = stage.map_points(points) if isinstance(stage, Deformation) else apply_affine(stage, points)
            vectors = np.nan_to_num((points - start) @ np.linalg.inv(grid.affine[:3, :3]).T, nan=FAR_MM)
            tensor[0, :, rows] = torch.from_numpy(vectors.T.reshape(3, *slab.shape))
        return Field(tensor, grid)

    def carry(self, points: np.ndarray, backwards: bool) -> tuple[np.ndarray, np.ndarray]:
        """Landmarks from the fixed image to the moving one, or `backwards`; and which of them every field covers."""
        covered = np.ones(len(points), bool)
        for stage in self.stages[::-1] if backwards else self.stages:
            if isinstance(stage, Deformation):
                points, within = stage.carry(points, backwards)
                covered &= within
            else:
                points = apply_affine(np.linalg.inv(stage) if backwards else stage, points)
        return points, covered


def _deformation(source: Any) -> Deformation:
    if not isinstance(source, Field):
        return Deformation(*read_field_and_image(source))
    field = Field(source.tensor.detach().cpu(), source.grid)
    defined = (field.tensor[0].abs() < FAR_MM / 2 / field.grid.spacing.max()).all(dim=0)
    return Deformation(field, Image(defined.numpy(), field.grid, "the field"))
