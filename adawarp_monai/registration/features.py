"""What the training-free method compares."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.ops.filtering import box_mean
from adawarp_monai.ops.mind import mind
from adawarp_monai.ops.sampling import shrink, warp
from adawarp_monai.registration.scan import Scan

FeatureExtractor = Callable[[Tensor, Grid], Tensor]
"""An image `(1, 1, X, Y, Z)` in [0, 1] and its grid, to features `(1, C, X, Y, Z)` of about unit size."""

_THICK = 2.5  # slices this many times wider than the pixels are too far apart to share a neighbourhood
_SAME_CONTRAST = 0.93  # matched scans of one contrast score 0.98 and over; T1 against proton density, 0.8
_INTENSITY_WEIGHT, _DETAIL_WEIGHT = 4.0, 0.7
_LANES = 16  # the kernels are fastest on whole vectors of channels


def dense_axes(grid: Grid) -> list[int]:
    """The axes along which neighbouring voxels show neighbouring tissue: all three, or the two within a slice."""
    in_plane = [axis for axis in range(3) if axis != grid.slice_axis]
    thick = grid.shape[grid.slice_axis] == 1 or grid.spacing[grid.slice_axis] > _THICK * np.max(grid.spacing[in_plane])
    return in_plane if thick else [0, 1, 2]


def mind_features(image: Tensor, grid: Grid) -> Tensor:
    return mind(image, dense_axes(grid))


@dataclass(frozen=True, eq=False)
class FeaturePair:
    """Two scans' features on one grid, with their intensities and weights."""

    grid: Grid
    fixed: Tensor
    moving: Tensor
    fixed_image: Tensor
    moving_image: Tensor
    fixed_weight: Tensor
    moving_weight: Tensor
    _coarser: dict[tuple[int, ...], "FeaturePair"] = field(default_factory=dict)

    @classmethod
    def of(cls, fixed: Scan, moving: Scan, extractor: FeatureExtractor) -> "FeaturePair":
        stacks = []
        for scan in (fixed, moving):
            own = extractor(scan.values, scan.grid).movedim(1, -1)
            spare = 2 + -(own.shape[-1] + 2) % _LANES  # the last two channels are for `add_intensities`
            stacks.append(F.pad(own, (0, spare)).movedim(-1, 1))
        return cls(fixed.grid, stacks[0], stacks[1], fixed.values, moving.values, fixed.weight, moving.weight)

    def add_intensities(self, found: Field | None) -> bool:
        """If the scans, as matched so far, prove to share a contrast, their intensities join the features."""
        half = self.at(2)
        moving = half.moving_image if found is None else warp(half.moving_image, found.on(half.grid).tensor)
        weight = half.weight(found)
        details = [_local_contrast(image, half.grid, noise=0.01) for image in (half.fixed_image, moving)]
        match = box_mean(details[0] * details[1], _window(half.grid, 5)) ** 3 * weight
        agreement = float(match.sum() / match.abs().sum().clamp_min(1e-12))  # 1 if no matching edge is reversed
        if agreement < _SAME_CONTRAST:
            return False
        gain = ((half.fixed_image * weight).sum() / (moving * weight).sum().clamp_min(1e-6)).clamp(0.5, 2)
        for stack, image in ((self.fixed, self.fixed_image), (self.moving, self.moving_image * gain)):
            stack[:, -2:-1], stack[:, -1:] = (
                _INTENSITY_WEIGHT * image,
                _DETAIL_WEIGHT * _local_contrast(image, self.grid),
            )
        self._coarser.clear()
        return True

    @property
    def voxel_size(self) -> float:
        return float(np.exp(np.log(self.grid.spacing[dense_axes(self.grid)]).mean()))

    def grid_at(self, factor: float) -> Grid:
        """With voxels `factor` times as wide; thick slices stay as they are until the pixels catch up."""
        return self.grid if factor == 1 else self.grid.no_finer_than(factor * self.voxel_size)

    def at(self, factor: float) -> "FeaturePair":
        grid = self.grid_at(factor)
        if grid.shape == self.grid.shape:
            return self
        if grid.shape not in self._coarser:
            finer = self.at(2) if factor > 2 else self
            parts = {name: shrink(part, grid.shape) for name, part in vars(finer).items() if isinstance(part, Tensor)}
            self._coarser[grid.shape] = FeaturePair(grid, **parts, _coarser={})
        return self._coarser[grid.shape]

    def weight(self, deformation: Field | None) -> Tensor:
        """How much each fixed voxel counts. It must land in the moving scan both now and before any deformation,
        or the scan's last slices would be drawn out, level by level, over tissue that it never showed.
        """
        seen = self.moving_weight
        if deformation is not None:
            seen = torch.minimum(seen, warp(seen, deformation.on(self.grid).tensor))
        return self.fixed_weight * seen**4  # coarse voxels on the edge mix in what lies beyond it


def _window(grid: Grid, size: int) -> list[int]:
    return [size if axis in dense_axes(grid) else 1 for axis in range(3)]


def _local_contrast(image: Tensor, grid: Grid, noise: float = 0.5) -> Tensor:
    """Squared differences of this behave like local NCC. Detail under `noise` times the mean variance fades."""
    detail = image - box_mean(image, _window(grid, 7))
    variance = box_mean(detail * detail, _window(grid, 7))
    return detail.mul_(variance.add_(noise * variance.mean() + 1e-12).rsqrt_())
