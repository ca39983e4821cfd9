"""Nearest neighbours between batched point sets."""

import numpy as np
import torch
from torch import Tensor

from adawarp_monai.ops.kernels.runtime import is_eager_cpu

_DISTANCES_AT_ONCE = 2**22


def nearest_points(queries: Tensor, points: Tensor, count: int) -> Tensor:
    """Indices `(B, M, count)` of the `points` `(B, N, ndim)` nearest to each of `queries` `(B, M, ndim)`.

    Ties are broken arbitrarily. Memory does not grow as M x N.
    """
    queries, points = queries.detach(), points.detach()
    if is_eager_cpu(points):
        from scipy.spatial import KDTree  # slow to import

        ranks = range(1, count + 1)
        found = [KDTree(own).query(asked, ranks)[1] for own, asked in zip(points.numpy(), queries.numpy(), strict=True)]
        return torch.from_numpy(np.stack(found))
    parts = queries.split(max(1, _DISTANCES_AT_ONCE // (points.shape[0] * points.shape[1])), dim=1)
    squared = ((part[:, :, None] - points[:, None]).square().sum(-1) for part in parts)
    return torch.cat([distances.topk(count, largest=False).indices for distances in squared], dim=1)
