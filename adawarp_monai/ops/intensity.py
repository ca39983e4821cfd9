"""Intensity statistics."""

import numpy as np
from torch import Tensor

_PERCENTILE_SAMPLES = 100_000


def tissue_range(values: Tensor, percentile: float) -> tuple[float, float]:
    """The darkest level and a bright one, unmoved by a few extreme voxels or by any amount of empty background."""
    flat = values.cpu().numpy().reshape(-1)
    stride = max(1, flat.size // _PERCENTILE_SAMPLES)
    while np.gcd(stride, flat.size) > 1:  # or the samples would fall in only some slices
        stride += 1
    ordered = np.sort(flat[::stride])
    low, high = float(ordered[len(ordered) // 1000]), 0.0
    for floor in (0.0, 0.1):  # first drop the padding, then the noise in the air
        tissue = ordered[ordered.searchsorted(np.float32(low + floor * (high - low)), side="right") :]
        high = float(tissue[int((len(tissue) - 1) * percentile / 100)] if len(tissue) else flat.max())
    return low, high


def correlation(first: Tensor, second: Tensor, weight: Tensor) -> float:
    """The weighted Pearson correlation of two feature maps, pooled over their channels; 0 if either is flat."""
    share = weight / weight.sum().clamp_min(1e-12)
    a, b = (values - (values * share).sum((2, 3, 4), keepdim=True) for values in (first, second))
    return float((a * b * share).sum() / ((a * a * share).sum() * (b * b * share).sum()).sqrt().clamp_min(1e-12))
