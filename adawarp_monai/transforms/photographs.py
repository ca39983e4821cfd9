"""From a photograph to a network's input, and from its logits back to the photograph's size."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor


class PhotographPreprocessing:
    """Stretches a picture to `size` (height, width), and gives `(channels, *size)` in [0, 1]."""

    def __init__(self, size: Sequence[int] = (224, 224)) -> None:
        if not isinstance(size, Sequence) or len(size) != 2 or not all(isinstance(n, int) and n > 0 for n in size):
            raise ValueError(f"size must be a height and a width in pixels, such as [224, 224], got {size!r}.")
        self.size = (size[0], size[1])
        self.enough = 2 * max(size)  # pixels a side, past which a picture has no detail that survives

    def __call__(self, picture: Image.Image, window: Sequence[float] = (0, 0, 1, 1)) -> Tensor:
        """`window` is the part to keep: left, top, right and bottom, as shares of the picture."""
        left, top, right, bottom = np.multiply(window, picture.size * 2)
        resized = picture.resize(self.size[::-1], Image.Resampling.BICUBIC, (left, top, right, bottom))
        return torch.from_numpy(np.atleast_3d(np.array(resized))).movedim(-1, 0) / 255


def mask_from_logits(logits: Tensor, shape: Sequence[int]) -> Tensor:
    """`(B, 1, *shape)`. Resizing comes before the threshold, so that a large mask has no steps."""
    return F.interpolate(logits.float(), tuple(shape), mode="bilinear") > 0
