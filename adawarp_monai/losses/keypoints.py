"""How far a field leaves keypoints from their partners."""

import torch
from torch import Tensor, nn

from adawarp_monai.ops.scattered import Scattered
from adawarp_monai.ops.tensors import precise


class KeypointLoss(nn.Module):
    """The target registration error: each pair's mean distance, in voxels, over its points within the field."""

    def forward(self, field: Tensor, fixed_points: Tensor, moving_points: Tensor) -> Tensor:
        """`field` is `(B, ndim, *spatial)`, and the points are `(B, N, ndim)` in its voxels."""
        field, fixed, shape = precise(field), precise(fixed_points), field.shape[2:]
        shifts = [Scattered(points, shape).slice(vectors).T for points, vectors in zip(fixed, field, strict=True)]
        inside = ((fixed >= 0) & (fixed <= fixed.new_tensor(shape) - 1)).all(2)
        errors = (fixed + torch.stack(shifts) - moving_points).norm(dim=2) * inside
        return (errors.sum(1) / inside.sum(1).clamp_min(1)).mean()
