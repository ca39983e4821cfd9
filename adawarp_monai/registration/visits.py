"""Telling frames of one cine from scans of different visits, which alone need pre-aligning for a model."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from adawarp_monai.geometry.image import Image
from adawarp_monai.ops.intensity import correlation
from adawarp_monai.registration import prealign
from adawarp_monai.registration.scan import Scan

_STILL = 0.6  # of `_stillness`: frames of a cine score 0.65 to 0.9, and a shift of two pixels leaves less
_CLEAR_GAIN = 0.15  # in `_stillness`; following the heart alone never gives this much


def align_visits(
    fixed: Image, moving: Image, masks: tuple[Image | None, Image | None], prepare: Callable[[np.ndarray], Tensor]
) -> tuple[np.ndarray, Tensor]:
    """The rigid pre-alignment, and the network's input that `prepare` gives for it.

    Frames of one cine keep the identity, since aligning them would take part of the beat for the patient's motion.
    """
    identity, before = np.eye(4), None
    if np.abs(fixed.grid.centre - moving.grid.centre).max() < fixed.grid.spacing.min():
        before = prepare(identity)
        if _stillness(before) > _STILL:
            return identity, before
    scans = [
        Scan.of(_without_padding(image), mask, torch.device("cpu"))
        for image, mask in zip((fixed, moving), masks, strict=True)
    ]
    found = prealign.align(scans[0], scans[1], None, rigid=True)
    after = prepare(found)
    if before is not None and _stillness(after) < _stillness(before) + _CLEAR_GAIN and _same_voxels(fixed, moving):
        return identity, before
    return found, after


def _stillness(pair: Tensor) -> float:
    """The correlation of the two images' fine edges, most of which lie in tissue that does not beat."""
    edges = pair[:, :, :, ::5].diff(dim=2).clamp_(-0.1, 0.1)
    return correlation(edges[:, :1], edges[:, 1:], torch.ones_like(edges[:, :1]))


def _same_voxels(fixed: Image, moving: Image) -> bool:
    return fixed.grid.canonical().matches(moving.grid.canonical())


def _without_padding(image: Image) -> Image:
    """The edge of any padding would be taken for anatomy."""
    values = image.finite[0, 0].numpy()
    filled = values > values.min()
    spans = [np.flatnonzero(filled.any(tuple({0, 1, 2} - {axis}))) for axis in range(3)]
    box = values[tuple(slice(span[0], span[-1] + 1) for span in spans)]
    return Image(box, image.grid.window([span[0] for span in spans], box.shape), image.name)
