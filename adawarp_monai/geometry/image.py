"""An array that knows where it lies."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adawarp_monai.geometry.grid import Grid


@dataclass(frozen=True, eq=False)
class Image:
    """One volume. `name` is for messages. `header` is the NIfTI header it came with, whose geometry outputs repeat."""

    array: np.ndarray
    grid: Grid
    name: str = "image"
    header: Any = None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)

    @cached_property
    def tensor(self) -> Tensor:
        """`(1, 1, X, Y, Z)` in float32."""
        return torch.from_numpy(np.require(self.array, np.float32, ["C", "W"]))[None, None]

    @cached_property
    def has_gaps(self) -> bool:
        return self.array.dtype.kind == "f" and not torch.stack(self.tensor.aminmax()).isfinite().all()

    @cached_property
    def finite(self) -> Tensor:
        """`tensor` with the lowest value in place of NaN and infinity, which count as outside the image."""
        if not self.has_gaps:
            return self.tensor
        known = self.tensor.isfinite()
        if not known.any():
            raise ValueError(f"{self.name} has no finite voxel: every value is NaN or infinite.")
        return torch.where(known, self.tensor, torch.where(known, self.tensor, torch.inf).min())

    @cached_property
    def is_ct(self) -> bool:
        """Whether the values look like Hounsfield units: much air near -1000, some soft tissue, little between."""
        values = self.array[::3, ::3, ::3] if self.array.size > 1e5 else self.array
        air, tissue = ((values >= low) & (values <= high) for low, high in ((-1100, -700), (-150, 150)))
        between = (values > -600) & (values < -200)
        return bool(
            air.mean() > 0.02
            and tissue.mean() > 0.01
            and between.mean() < air.mean()
            and (values > 700).mean() < air.mean() / 2
        )

    @property
    def outside_value(self) -> float:
        """What lies beyond the image: air for CT, and otherwise zero."""
        return -1000.0 if self.is_ct else 0.0
