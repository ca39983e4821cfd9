# mypy: disable-error-code="no-untyped-def, attr-defined"
"""Nearest distances by brute force, which beats a tree on a few thousand points."""

import numpy as np
from numba import prange

from adawarp_monai.ops.kernels.runtime import Kernel


@Kernel
def _least_squared(out, points, others):
    for n in prange(len(out)):
        x, y, z = points[0, n], points[1, n], points[2, n]
        best = np.int32(0x7FFFFFFF)  # positive floats order as integers, whose minimum vectorises
        for m in range(others.shape[1]):
            dx, dy, dz = others[0, m] - x, others[1, m] - y, others[2, m] - z
            best = min(best, np.float32(dx * dx + dy * dy + dz * dz).view(np.int32))
        out[n] = best


def nearest_distances(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each of `points` to the nearest of `others`, both `(N, 3)`."""
    squared = np.empty(len(points), np.float32)
    _least_squared(squared.view(np.int32), *(np.ascontiguousarray(part.T, np.float32) for part in (points, others)))
    return np.sqrt(squared)
