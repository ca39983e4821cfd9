"""What a model does to scans before it sees them, in training and in use."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.resampling import resample
from adawarp_monai.ops.intensity import tissue_range
from adawarp_monai.transforms.metatensors import to_metatensor


class Preprocessing:
    """Puts a pair on one working grid and scales each image to [0, 1].

    The working grid covers the fixed image, and its axes do not depend on how the file stored them.

    Args:
        spacing: of the working grid, in mm.
        thick_slices: the axis with the widest spacing goes last, whatever its direction in the patient.
        percentile: of the tissue's intensities; it becomes 1, and brighter voxels saturate.
        window: a fixed range such as Hounsfield units, in place of `percentile`.
    """

    def __init__(
        self,
        spacing: Sequence[float],
        thick_slices: bool = False,
        percentile: float = 99.0,
        window: Sequence[float] | None = None,
    ) -> None:
        self.spacing, self.thick_slices, self.percentile, self.window = spacing, thick_slices, percentile, window

    def working_grid(self, fixed: Grid) -> Grid:
        return fixed.canonical(self.thick_slices).with_spacing(self.spacing)

    def prepare(self, image: Image, grid: Grid) -> Tensor:
        """`(1, 1, *grid.shape)` in [0, 1]."""
        values = resample(image.finite, image.grid, grid, fill=float(image.finite.min()))
        low, high = self.window or tissue_range(values, self.percentile)
        if high <= low:
            raise ValueError(f"{image.name} is blank where the fixed image lies, so there is nothing to register.")
        return values.sub_(low).div_(high - low).clamp_(0, 1)

    def __call__(self, case: Mapping[str, Any]) -> dict[str, Any]:
        """As a dictionary transform: `Image`s under `fixed` and `moving`, and any labels, become `MetaTensor`s."""
        result, grid = dict(case), self.working_grid(case["fixed"].grid)
        for key in ("fixed", "moving"):
            result[key] = to_metatensor(self.prepare(case[key], grid), grid, case[key].name)
            if (labels := case.get(f"{key}_label")) is not None:
                values = resample(labels.tensor, labels.grid, grid, mode="nearest", fill=0).to(torch.int16)
                result[f"{key}_label"] = to_metatensor(values, grid, labels.name)
        return result
