"""Scoring a network on held-out pairs, with or without labels, against leaving them as pre-aligned."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.handlers import IgniteMetricHandler
from monai.metrics import CumulativeIterationMetric
from torch import Tensor, nn
from torch.utils.data import DataLoader

from adawarp_monai.losses.similarity import LocalNCCLoss
from adawarp_monai.metrics.overlap import dice_by_label
from adawarp_monai.metrics.regularity import folded_share
from adawarp_monai.networks.inference import Precision, autocast, pick_device
from adawarp_monai.ops.fields import jacobian_determinant
from adawarp_monai.ops.filtering import box_mean
from adawarp_monai.ops.sampling import warp
from adawarp_monai.training.evaluation import TableEvaluator
from adawarp_monai.workflows.own_data.cache import ScanCache

_FOLD_COST = 5  # one voxel in a hundred folded outweighs five points of Dice or similarity
_TISSUE = 0.05  # of the scaled intensities


class HeldOutEvaluator(TableEvaluator):
    """On the working grid. The key metric, `score`, is Dice if any pair has labels and else similarity, less folds.

    `similarity` is the share of the fixed image's local structure that the warped one explains.
    """

    def __init__(
        self,
        pairs: ScanCache,
        network: nn.Module,
        device: str | None = None,
        precision: Precision = "auto",
    ) -> None:
        cases = [item["entries"] for item in pairs.data]
        self.thick_slices, self.precision = pairs.preprocessing.thick_slices, precision
        self.rows = [{"fixed": str(fixed.image), "moving": str(moving.image)} for fixed, moving in cases]
        self.measure = "dice" if any(fixed.label and moving.label for fixed, moving in cases) else "similarity"
        measures = dict.fromkeys((self.measure, "similarity"))
        names = [*(prefix + name for name in measures for prefix in ("", "initial_")), "folded_share"]
        super().__init__(
            pick_device(device),
            DataLoader(pairs, batch_size=None),
            network.to(pick_device(device)),
            iteration_update=_score,
            key_val_metric={"score": _mean_of("score")},
            additional_metrics={name: _mean_of(name) for name in names},
            decollate=False,
        )


def _score(engine: Any, case: Mapping[str, Tensor]) -> dict[str, float]:
    case = {key: values[None].to(engine.state.device) for key, values in case.items()}
    moving, fixed = case["moving"], case["fixed"]
    with engine.mode(engine.network), autocast(fixed.device, engine.precision):
        field = engine.network(torch.cat([moving, fixed], dim=1)).float()
    figures = {
        name: _similarity(image, fixed, engine.thick_slices)
        for name, image in (("similarity", warp(moving, field)), ("initial_similarity", moving))
    }
    figures["folded_share"] = folded_share(jacobian_determinant(field)[0, 0], fixed[0, 0] > _TISSUE)
    figures["dice"] = figures["initial_dice"] = np.nan
    if "fixed_label" in case:
        truth, before = case["fixed_label"].cpu().numpy(), case["moving_label"].cpu().numpy()
        after = warp(case["moving_label"].float(), field, "nearest", "zeros").cpu().numpy()
        if shared := np.setdiff1d(np.intersect1d(truth, before), [0]).tolist():
            figures["dice"], figures["initial_dice"] = (dice_by_label(m, truth, shared).mean() for m in (after, before))
    return figures | {"score": figures[engine.measure] - _FOLD_COST * figures["folded_share"]}


def _similarity(image: Tensor, fixed: Tensor, thick_slices: bool) -> float:
    """After a slight blur, or the smoothing of noise by interpolation would count as a change."""
    blur, window = ([n, n, 1 if thick_slices else n][: fixed.ndim - 2] for n in (3, 9))
    image, fixed = box_mean(image, blur), box_mean(fixed, blur)
    unexplained = LocalNCCLoss(fixed.ndim - 2, window, flat_variance=1e-3)
    return float(1 - unexplained(image, fixed) / unexplained(torch.zeros_like(fixed), fixed).clamp_min(1e-12))


class _Mean(CumulativeIterationMetric):
    """Of figures that are computed already. NaN marks a pair that has none."""

    def _compute_tensor(self, y_pred: Tensor, y: Tensor | None = None, **_: Any) -> Tensor:
        return y_pred

    def aggregate(self) -> Tensor:
        return self.get_buffer().nanmean()


def _mean_of(name: str) -> IgniteMetricHandler:
    return IgniteMetricHandler(_Mean(), output_transform=lambda out: (torch.tensor([[float(out[name])]]), None))
