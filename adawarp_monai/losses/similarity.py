"""Losses that compare a warped image with the fixed one. Lower is better, and identical images score 0."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from adawarp_monai.ops.filtering import box_mean
from adawarp_monai.ops.sampling import warp
from adawarp_monai.ops.tensors import per_axis, precise

Reduction = Literal["mean", "sum", "none"]


def reduce(losses: Tensor, reduction: Reduction) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be mean, sum or none, got {reduction!r}.")
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


class LocalNCCLoss(nn.Module):
    """The share of the target's local structure that the prediction does not explain: 1 - r^2, in [0, 1].

    Windows where the target is flat cost nothing, and a blank prediction costs the most that a window can, so moving
    tissue out of view never pays. Each image is scaled by its own range, in float32, so units do not matter.

    Args:
        spatial_dims: 2 or 3.
        kernel_size: the window, odd; one number or one for each axis.
        reduction: `"none"` gives a map.
        flat_variance: the local variance, of an image scaled to [0, 1], below which a window fades out.
    """

    def __init__(
        self,
        spatial_dims: int = 3,
        kernel_size: int | Sequence[int] = 9,
        reduction: Reduction = "mean",
        flat_variance: float = 1e-5,
    ) -> None:
        super().__init__()
        self.window = per_axis(kernel_size, spatial_dims, "kernel_size")
        self.reduction, self.flat_variance = reduction, flat_variance
        if any(size % 2 == 0 or size < 1 for size in self.window):
            raise ValueError(f"kernel_size must be odd, got {kernel_size}.")

    def forward(self, pred: Tensor, target: Tensor) -> Tensor:
        if pred.shape != target.shape or pred.ndim != len(self.window) + 2:
            raise ValueError(f"Expected {len(self.window)}D images of one shape, got {pred.shape} and {target.shape}.")
        a, b = _unit_range(pred), _unit_range(target)
        mean_a, mean_b = box_mean(a, self.window), box_mean(b, self.window)
        variance_a = torch.addcmul(box_mean(a * a, self.window), mean_a, mean_a, value=-1)
        variance_b = torch.addcmul(box_mean(b * b, self.window), mean_b, mean_b, value=-1)
        covariance = torch.addcmul(box_mean(a * b, self.window), mean_a, mean_b, value=-1)
        floored_b = variance_b.clamp_min(self.flat_variance)
        explained = covariance * covariance / (variance_a.clamp_min(self.flat_variance) * floored_b)
        return reduce(((variance_b / floored_b).square() - explained).relu(), self.reduction)


class GuideLoss(nn.Module):
    """The second term of the paper's Eq. 8: the moving image's guide, warped, should match the fixed image's."""

    def forward(self, moving_guide: Tensor, fixed_guide: Tensor, field: Tensor) -> Tensor:
        return nn.functional.mse_loss(warp(moving_guide, field), precise(fixed_guide))


def _unit_range(image: Tensor) -> Tensor:
    image, spatial = precise(image), list(range(2, image.ndim))
    low, high = image.amin(spatial, keepdim=True), image.amax(spatial, keepdim=True)
    # Local correlation ignores gain and offset, so they need no gradient.
    return (image - low.detach()) * torch.where(high > low, 1 / (high - low), 0).detach()
