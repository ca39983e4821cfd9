"""The choices that decide a registration's result."""

from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal, get_args

import numpy as np

from adawarp_monai.registration.features import FeatureExtractor

Kind = Literal["rigid", "affine", "deformable"]


@dataclass(frozen=True)
class Settings:
    """See `register`, whose arguments these are."""

    model: Any = None
    refine: bool = False
    initial: str | PathLike[str] | np.ndarray | None = None
    transform: Kind = "deformable"
    smoothness: float = 1.0
    bilateral: bool = True
    features: FeatureExtractor | None = None
    force: bool = False
    fill: float | None = None
    device: Any = None

    def __post_init__(self) -> None:
        if self.transform not in get_args(Kind):
            raise ValueError(f"transform must be rigid, affine or deformable, got {self.transform!r}.")
        if not 0 < self.smoothness < np.inf:
            raise ValueError(f"smoothness must be a positive number, got {self.smoothness}.")
        if self.model is not None and self.transform != "deformable":
            raise ValueError(f"A model gives a deformable field. Leave it out for a {self.transform} registration.")
        if self.model is not None and not self.refine and self.smoothness != 1:
            raise ValueError("A model's smoothness is fixed by its training. Add --refine (refine=True) to change it.")

    @property
    def already_aligned(self) -> bool:
        return isinstance(self.initial, str) and self.initial.lower() == "none"

    def describe(self) -> dict[str, Any]:
        """As JSON values."""
        described = vars(self) | {"model": getattr(self.model, "root", self.model)}
        described["features"] = (
            getattr(self.features, "__name__", type(self.features).__name__) if self.features else "MIND"
        )
        return {
            name: value.tolist()
            if isinstance(value, np.ndarray)
            else value
            if isinstance(value, int | float | None)
            else str(value)
            for name, value in described.items()
        }
