"""An input image as the training-free method sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.resampling import resample
from adawarp_monai.geometry.transform import moved
from adawarp_monai.ops.filtering import box_mean
from adawarp_monai.ops.intensity import tissue_range
from adawarp_monai.ops.sampling import shrink

_WORKING_VOXELS = 3e6
_BELOW_AIR = -1500  # scanners mark what lies outside their field of view with such values


@dataclass(frozen=True, eq=False)
class Scan:
    """Intensities, and a weight that is zero where they must not count: both `(1, 1, *grid.shape)` in [0, 1]."""

    values: Tensor
    weight: Tensor
    grid: Grid

    @classmethod
    def of(
        cls, image: Image, mask: Image | None, device: torch.device, window: Sequence[float] | None = None
    ) -> "Scan":
        """On a grid of bounded size, whose axes do not depend on how the file stored them."""
        small = image.grid.coarsened(_WORKING_VOXELS)
        grid = small.canonical()
        values = resample(shrink(image.finite, small.shape), small, grid)
        weight = torch.ones_like(values)
        known = image.tensor.isfinite() if image.has_gaps else None
        if image.is_ct and values.min() < _BELOW_AIR:
            known = image.tensor > _BELOW_AIR
        if known is not None:
            share = resample(shrink(known, small.shape), small, grid)
            weight = share * box_mean(share, 5) ** 8  # features near a gap describe its edge, not the tissue
        if mask is not None:
            weight = weight * resample((mask.finite != 0).float(), mask.grid, grid, fill=0)
            if not weight.any():
                raise ValueError(f"The mask {mask.name} does not overlap {image.name}.")
        low, high = window or tissue_range(values.clamp_min(-1000) if image.is_ct else values, 99.0)
        if high <= low:
            raise ValueError(f"{image.name} is blank: its voxels all have one value.")
        return cls(values.sub_(low).div_(high - low).clamp_(0, 1).to(device), weight.to(device), grid)

    def on(self, grid: Grid, affine: np.ndarray | None = None) -> "Scan":
        """As seen from `grid`, whose points reach this scan through `affine`."""
        view = grid if affine is None else moved(grid, affine)
        source = self.no_finer_than(float(view.spacing[np.array(view.shape) > 1].min()) / 1.4)
        values = resample(source.values, source.grid, view)
        return Scan(values, resample(source.weight, source.grid, view, fill=0), grid)

    def no_finer_than(self, spacing: float) -> "Scan":
        grid = self.grid.no_finer_than(spacing)
        return replace(self, values=shrink(self.values, grid.shape), weight=shrink(self.weight, grid.shape), grid=grid)
