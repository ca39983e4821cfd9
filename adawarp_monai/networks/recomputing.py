"""Trading time for memory when training on large volumes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

_LARGE = 3e6  # voxels of one image


def recomputed(like: Tensor, function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`. If the images `like` are large, it keeps nothing and runs again on the way back."""
    if torch.is_grad_enabled() and like.shape[2:].numel() > _LARGE:
        return checkpoint(function, *arguments, use_reentrant=False)
    return function(*arguments)
