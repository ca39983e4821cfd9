"""What one training step computes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from adawarp_monai.losses.regularity import FoldingLoss, GradientSmoothnessLoss
from adawarp_monai.losses.similarity import GuideLoss
from adawarp_monai.networks.inference import Precision, autocast
from adawarp_monai.networks.nets.adacost import AdaCostNet, Estimate
from adawarp_monai.networks.recomputing import recomputed
from adawarp_monai.ops.fields import compose
from adawarp_monai.ops.sampling import warp


def prepare_sample(
    batch: Mapping[str, Tensor], device: torch.device, non_blocking: bool = False, **_: Any
) -> tuple[Tensor, dict[str, Tensor]]:
    """The trainer's `prepare_batch`: the network gets the images, and the loss gets everything."""
    moved = {key: value.to(device, non_blocking=non_blocking) for key, value in batch.items()}
    return moved["image"], moved


class BothWays(nn.Module):
    """Runs a registration network on each pair in both directions. A module, so that DDP can wrap it."""

    def __init__(self, network: nn.Module, precision: Precision = "auto") -> None:
        super().__init__()
        self.network, self.precision = network, precision

    def forward(self, pairs: Tensor) -> Estimate:
        with autocast(pairs.device, self.precision):
            if isinstance(self.network, AdaCostNet):
                return self.network.both_ways(pairs)
            return Estimate(self.network(torch.cat([pairs, pairs.flip(1)])).float())


class RegistrationLoss(nn.Module):
    """The weighted sum of the training terms, over both directions.

    Args:
        similarity: compares the warped and the fixed image.
        smoothness: weight of the field's squared gradient, further weighted by `axis_weights`.
        folding: weight of the penalty on a Jacobian determinant below `folding_margin`.
        consistency: weight of the squared distance, in voxels, from the start after going there and back.
        guide: weight of the guide term of the paper's Eq. 8.
        dice: weight of the overlap between warped and fixed masks, on samples that have them.
        segmentation: weight of the segmentation head's own loss, on samples that have masks.
    """

    def __init__(
        self,
        similarity: nn.Module,
        smoothness: float,
        axis_weights: float | Sequence[float] = 1.0,
        folding: float = 0.0,
        folding_margin: float = 0.1,
        consistency: float = 0.0,
        guide: float = 0.0,
        dice: float = 0.0,
        segmentation: float = 0.0,
    ) -> None:
        super().__init__()
        self.similarity, self.roughness = similarity, GradientSmoothnessLoss(axis_weights)
        self.folds, self.guide_mismatch = FoldingLoss(folding_margin), GuideLoss()
        self.smoothness, self.folding, self.guide = smoothness, folding, guide
        self.consistency, self.dice, self.segmentation = consistency, dice, segmentation

    def forward(self, estimate: Estimate, sample: Mapping[str, Tensor]) -> Tensor:
        field, images = estimate.field, torch.cat(sample["target"].split(1, dim=1))
        loss = recomputed(field, lambda: self.similarity(warp(images, field), _partners(images)))
        loss = loss + self.smoothness * recomputed(field, self.roughness, field)
        if self.folding:
            loss = loss + self.folding * recomputed(field, self.folds, field)
        if self.consistency:
            loss = loss + self.consistency * recomputed(field, lambda: compose(_partners(field), field).square().mean())
        if self.guide and estimate.guide is not None:
            loss = loss + self.guide * self.guide_mismatch(estimate.guide, _partners(estimate.guide), field)
        masks, labelled = sample["mask"].transpose(0, 1).flatten(0, 1), sample["labelled"].repeat(2)
        if self.dice and labelled.any():
            ways = zip(
                masks.chunk(2), masks.chunk(2)[::-1], field.chunk(2), strict=True
            )  # one at a time, to save memory
            mismatch = torch.cat([recomputed(field, _warped_overlap_error, *way) for way in ways])
            loss = loss + self.dice * (mismatch * labelled).mean()
        if self.segmentation and estimate.logits is not None:
            loss = loss + self.segmentation * (segmentation_error(estimate.logits, masks) * labelled).mean()
        if not loss.isfinite():
            raise FloatingPointError(
                f"The training loss is {float(loss.detach())}, so training stops. The checkpoints are older. "
                "Try a lower learning_rate, and check the images."
            )
        return loss


def segmentation_error(logits: Tensor, masks: Tensor) -> Tensor:
    """Dice and cross-entropy for each image. `masks` are soft, and have no channel for the background."""
    log_shares = logits.float().contiguous().log_softmax(1)
    truth = torch.cat([1 - masks.sum(1, keepdim=True), masks], dim=1)
    return _overlap_error(log_shares[:, 1:].exp(), masks) - (truth * log_shares).sum(1).flatten(1).mean(1)


def _warped_overlap_error(masks: Tensor, truth: Tensor, field: Tensor) -> Tensor:
    return _overlap_error(warp(masks, field, padding_mode="zeros"), truth)


def _overlap_error(masks: Tensor, truth: Tensor) -> Tensor:
    """MONAI's squared `DiceLoss` for each image."""
    shared, sizes = _OverlapSums.apply(*(part.movedim(1, -1).flatten(1, -2) for part in (masks, truth)))
    return (1 - (2 * shared + 1) / (sizes + 1)).mean(1)


class _OverlapSums(torch.autograd.Function):
    """Autograd would go over the masks, the largest tensors of a step, three times as often."""

    @staticmethod
    def forward(context: Any, masks: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        context.save_for_backward(masks, truth)
        products = masks * truth
        return products.sum(1), torch.mul(masks, masks, out=products).addcmul_(truth, truth).sum(1)

    @staticmethod
    def backward(context: Any, by_shared: Tensor, by_sizes: Tensor) -> tuple[Tensor, None]:
        masks, truth = context.saved_tensors
        return (masks * (2 * by_sizes[:, None])).addcmul_(truth, by_shared[:, None]), None


def _partners(batch: Tensor) -> Tensor:
    return batch.roll(len(batch) // 2, 0)
