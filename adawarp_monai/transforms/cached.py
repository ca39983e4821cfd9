"""MONAI's caching datasets stop at the first step that is not a `Transform`, and repeat the rest at every access."""

from collections.abc import Callable
from typing import Any

from monai.transforms import Transform


class Cached(Transform):
    """Decorates a function, which then is a step that those datasets cache."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function, self.__module__ = function, function.__module__

    def __call__(self, data: Any) -> Any:
        return self.function(data)

    def __reduce__(self) -> str:
        """Pickled by name, like the function that it replaces."""
        return self.function.__name__
