"""Hounsfield units to [0, 1]."""

from collections.abc import Hashable, Mapping
from typing import Any

from monai.config import KeysCollection
from monai.transforms import InvertibleTransform, MapTransform, ScaleIntensityRange
from monai.utils import TraceKeys


class ClipHounsfield(ScaleIntensityRange, InvertibleTransform):
    """Clips to `[low, high]` HU, by default the paper's window, and scales that range to [0, 1]."""

    def __init__(self, low: float = -800.0, high: float = 500.0) -> None:
        if high <= low:
            raise ValueError(f"The window needs low < high, got [{low}, {high}].")
        super().__init__(a_min=low, a_max=high, b_min=0.0, b_max=1.0, clip=True)

    def __call__(self, img: Any) -> Any:
        result: Any = super().__call__(img)
        self.push_transform(result, extra_info={"mode": "bilinear"})  # `Invertd` makes it nearest for labels
        return result

    def inverse(self, data: Any) -> Any:
        """Back to HU. What was clipped stays at the window's ends."""
        data = data.clone()
        if self.pop_transform(data)[TraceKeys.EXTRA_INFO]["mode"] == "nearest":
            return data
        return data * (self.a_max - self.a_min) + self.a_min


class ClipHounsfieldd(MapTransform, InvertibleTransform):
    """Dictionary form of `ClipHounsfield`."""

    def __init__(
        self,
        keys: KeysCollection = ("fixed", "moving"),
        low: float = -800.0,
        high: float = 500.0,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = ClipHounsfield(low, high)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform(data[key]) for key in self.key_iterator(data)}}

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.transform.inverse(data[key]) for key in self.key_iterator(data)}}
