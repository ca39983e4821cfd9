"""Random changes to an image's intensities, led by its label map. Images lie in [0, 1] and have no channel axis."""

import numpy as np
import torch
from torch import Tensor

from adawarp_monai.ops.filtering import gaussian_blur
from adawarp_monai.ops.sampling import resize

_CURVE_STEPS = 256


def random_contrast(image: Tensor, labels: Tensor, rng: np.random.Generator) -> Tensor:
    """What another sequence might show: intensities pass through a random curve, and each label departs from it.

    The result ranges from keeping all of the scan's texture to being painted from the labels alone.
    """
    knots = rng.random(rng.integers(2, 6))
    knots = np.interp(knots, (knots.min(), knots.max()), (rng.uniform(0.05, 0.55), 1))
    curve = np.interp(np.linspace(0, 1, _CURVE_STEPS), np.linspace(0.15, 0.95, len(knots)), knots)
    flat = labels.flatten().numpy()
    means = np.bincount(flat, image.flatten().numpy()) / np.maximum(np.bincount(flat), 1)
    levels = curve[(means * (_CURVE_STEPS - 1)).astype(int)]
    spread = rng.choice([0.0, 0.08, 0.3], p=[0.4, 0.35, 0.25])
    offsets = np.clip(levels + rng.normal(0, spread, len(means)), 0.05, 1) - levels
    painted = rng.choice([0.0, rng.random(), 1.0]) * (np.arange(len(means)) > 0)
    remapped = _look_up(curve, (image * (_CURVE_STEPS - 1)).long()) * (image * 8).clamp_max(1)
    if painted.any() and rng.random() < 0.5:  # as when a scan is made from labels: nothing shows outside them
        remapped = remapped * (labels > 0)
    offsets[0] = 0
    result = remapped * _look_up(1 - painted, labels) + _look_up(painted * levels + offsets, labels)
    result = gaussian_blur(result[None, None], round(rng.uniform(0.3, 0.8), 1))[0, 0]
    return result / result.max().clamp_min(0.1)


def random_surroundings(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Uneven layers around a masked organ, as skull and scalp lie around a brain."""
    inside = (image > 0.02).float()
    closeness = gaussian_blur(inside[None, None], 5.0, renormalise=True)[0, 0]
    ripple = resize(torch.from_numpy(rng.random((1, 1, *[n // 4 + 2 for n in image.shape]), np.float32)), image.shape)
    layers = np.interp(np.linspace(0, 1, _CURVE_STEPS), (0.05, 0.12, 0.2, 0.3, 0.45), (0, *rng.random(4)))
    shown = _look_up(layers, ((closeness * (0.6 + 0.4 * ripple[0, 0])) * (_CURVE_STEPS - 1)).long())
    return torch.lerp(shown, image * rng.uniform(0.6, 1), inside)


def vary_intensities(image: Tensor, labels: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    """Gamma, shading, noise, and a gain for each label, as between phases of a contrast agent."""

    def spread(*shape: int) -> Tensor:
        return strength * torch.from_numpy(rng.standard_normal(shape, np.float32))

    shading = resize(0.08 * spread(1, 1, *[3] * image.ndim) + 0.1 * spread(1), image.shape)[0, 0]
    uptake = (0.08 * rng.random() * spread(int(labels.max()) + 1))[labels]
    varied = torch.exp(image.clamp_min(1e-6).log_().mul_(torch.exp(0.15 * spread(1))).add_(shading).add_(uptake))
    return varied.addcmul_(spread(*image.shape), (image > 0) * (0.04 * rng.random())).clamp_(0, 1)


def _look_up(table: np.ndarray, indices: Tensor) -> Tensor:
    return torch.from_numpy(table.astype(np.float32).take(indices.numpy()))
