"""How well two scans agree through a field, whatever their contrasts, judged on a grid of bounded size."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.resampling import resample
from adawarp_monai.ops.filtering import box_mean
from adawarp_monai.ops.intensity import correlation
from adawarp_monai.ops.mind import mind
from adawarp_monai.registration.features import dense_axes
from adawarp_monai.registration.inputs import Side
from adawarp_monai.registration.scan import Scan

_VOXELS = 1.2e5
_PLANE_PIXELS = 128 * 128  # finer detail than this is mostly noise
_TISSUE = 0.1  # of the intensity range
_NOISE = 0.05  # fixed here, because the limits of the verdict depend on it
_WINDOW = 5
_SHIFTS = (-2, -1, 1, 2)
_CLEARLY_BETTER = 0.6  # of the mismatch
_NEGLIGIBLE = 0.1  # of the mismatch between unrelated places


@dataclass(frozen=True)
class Agreement:
    """`similarity` is the correlation of MIND descriptors: 1 for copies and near 0 for unrelated scans.

    `overlap` is the share of the fixed tissue that the moving scan covers. `misaligned` is the share of that which
    would clearly match better a little to one side.
    """

    similarity: float
    overlap: float
    misaligned: float


class Comparison:
    """The fixed scan, ready to be compared with the moving one through any field."""

    def __init__(self, fixed: Side, moving: Side) -> None:
        own, other = (Scan.of(side.image, side.mask, torch.device("cpu")) for side in (fixed, moving))
        thick = len(dense_axes(own.grid)) == 2
        self.grid = own.grid.coarsened(
            min(_VOXELS, _PLANE_PIXELS * own.grid.shape[own.grid.slice_axis]) if thick else _VOXELS
        )
        self.axes = dense_axes(self.grid)
        spacing = float(self.grid.spacing[self.axes].min())
        own, self._moving = own.no_finer_than(spacing), other.no_finer_than(spacing / 1.4)
        values, weight = (resample(part, own.grid, self.grid) for part in (own.values, own.weight))
        self._features = mind(values, self.axes, _NOISE)
        self.weight = weight if fixed.mask is not None else weight * (self._local(values, 3) > _TISSUE)

    def through(self, field: Field) -> Agreement:
        """`field` lies on `self.grid`."""
        moving = self._moving
        features = mind(resample(moving.values, moving.grid, self.grid, field.tensor), self.axes, _NOISE)
        weight = self.weight * resample(moving.weight, moving.grid, self.grid, field.tensor, fill=0)
        return Agreement(
            correlation(self._features, features, weight),
            _share(weight, self.weight),
            _share(weight * self._better_elsewhere(features), weight),
        )

    def _better_elsewhere(self, features: Tensor) -> Tensor:
        def mismatch(shift: int, axis: int) -> Tensor:
            return self._local((features.roll(shift, 2 + axis) - self._features).square_().sum(1, True), _WINDOW)

        here = mismatch(0, 0)
        best = torch.stack([mismatch(shift, axis) for axis in self.axes for shift in _SHIFTS]).amin(0)
        unrelated = 2 * self._features.var((2, 3, 4)).sum()
        return (best < _CLEARLY_BETTER * here) & (here - best > _NEGLIGIBLE * unrelated)

    def _local(self, values: Tensor, window: int) -> Tensor:
        return box_mean(values, np.where(np.isin(range(3), self.axes), window, 1).tolist())


def _share(part: Tensor, whole: Tensor) -> float:
    return float(part.sum() / whole.sum().clamp_min(1e-12))
