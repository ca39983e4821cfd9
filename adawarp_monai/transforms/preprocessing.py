"""What a model does to scans before it sees them, in training and in use."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import torch
from monai.transforms import Transform
from torch import Tensor

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.resampling import resample
from adawarp_monai.ops.intensity import tissue_range
from adawarp_monai.ops.sampling import shrink
from adawarp_monai.transforms.metatensors import to_metatensor

Alignment = Literal["visits", "rigid", "affine", "none"]


class Preprocessing(Transform):
    """Puts a pair on one working grid and scales each image to [0, 1].

    The working grid covers the fixed image, and its axes do not depend on how the file stored them.

    Args:
        spacing: of the working grid, in mm.
        thick_slices: the axis with the widest spacing goes last, whatever its direction in the patient.
        percentile: of the tissue's intensities; it becomes 1, and brighter voxels saturate.
        window: a fixed range such as Hounsfield units, in place of `percentile`.
        alignment: the pre-alignment. `"visits"` is rigid, but leaves frames of one cine as they are.
    """

    def __init__(
        self,
        spacing: Sequence[float],
        thick_slices: bool = False,
        percentile: float = 99.0,
        window: Sequence[float] | None = None,
        alignment: Alignment = "visits",
    ) -> None:
        if alignment not in get_args(Alignment):
            raise ValueError(f"alignment must be one of {', '.join(get_args(Alignment))}, got {alignment!r}.")
        self.alignment = alignment
        self.spacing, self.thick_slices, self.percentile, self.window = spacing, thick_slices, percentile, window

    def working_grid(self, fixed: Grid) -> Grid:
        return fixed.canonical(self.thick_slices).with_spacing(self.spacing)

    def reduce(self, image: Image) -> Image:
        """Inside the window, and averaged down to the working spacing: all of the image that may decide a result."""
        if self.thick_slices:  # these models were trained on samples of the original pixels
            return image
        grid = image.grid.no_finer_than(min(self.spacing))
        values = image.finite.clamp(*self.window) if self.window else image.finite
        return Image(shrink(values, grid.shape)[0, 0].numpy(), grid, image.name)

    def prepare_labels(self, labels: Image, grid: Grid) -> Tensor:
        return resample(labels.tensor, labels.grid, grid, mode="nearest", fill=0).to(torch.int16)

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
            result[key] = to_metatensor(self.prepare(self.reduce(case[key]), grid), grid, case[key].name)
            if (labels := case.get(f"{key}_label")) is not None:
                result[f"{key}_label"] = to_metatensor(self.prepare_labels(labels, grid), grid, labels.name)
        return result
