# mypy: disable-error-code="no-untyped-def, call-arg, arg-type, attr-defined"
"""The cheapest offset at each voxel under a quadratic pull."""

import numpy as np
import torch
from numba import float32, prange
from torch import Tensor

from adawarp_monai.ops.kernels.lanes import read
from adawarp_monai.ops.kernels.runtime import Kernel, allocate, voxel_major

_VOXELS_PER_TASK = 256
_INDEX_MASK = np.int32(0xFFF)


@Kernel
def _choose(out, scores, prior, offsets, pulls):
    count, voxels = offsets.shape[1], len(out) // 3
    for task in prange(-(-voxels // _VOXELS_PER_TASK)):
        totals = np.empty(count, np.float32)
        bits = totals.view(np.int32)
        for voxel in range(task * _VOXELS_PER_TASK, min((task + 1) * _VOXELS_PER_TASK, voxels)):
            x, y, z = read(prior, 3 * voxel), read(prior, 3 * voxel + 1), read(prior, 3 * voxel + 2)
            for n in range(count):
                dx, dy, dz = offsets[0, n] - x, offsets[1, n] - y, offsets[2, n] - z
                pull = pulls[0] * dx * dx + pulls[1] * dy * dy + pulls[2] * dz * dz
                totals[n] = max(pull - read(scores, voxel * count + n), float32(0))
            # Positive floats order as integers, whose minimum vectorises; the lowest bits carry the index along.
            best = np.int32(0x7FFFFFFF)
            for n in range(count):
                best = min(best, np.int32((bits[n] & ~_INDEX_MASK) | n))
            for axis in range(3):
                out[3 * voxel + axis] = offsets[axis, best & _INDEX_MASK]


def fused_best_offsets(scores: Tensor, offsets: Tensor, prior: Tensor, pulls: Tensor) -> Tensor:
    chosen, memory = allocate(len(scores), 3, scores.shape[2:])
    _choose(
        memory, voxel_major(scores), voxel_major(prior), offsets.T.contiguous().numpy(), pulls.to(torch.float32).numpy()
    )
    return chosen
