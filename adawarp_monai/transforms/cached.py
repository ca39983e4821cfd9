"""MONAI's caching datasets stop at the first step that is not a `Transform`, and repeat the rest at every access."""

from collections.abc import Callable
from typing import Any

from monai.transforms import Transform


class Cached(Transform):
    """A plain function as a step that those datasets cache."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def __call__(self, data: Any) -> Any:
        return self.function(data)
