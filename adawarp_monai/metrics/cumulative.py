"""The metrics in MONAI's form: call each with `(y_pred, y)` for every batch, then `aggregate()`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.handlers import IgniteMetricHandler
from monai.metrics import CumulativeIterationMetric, do_metric_reduction
from torch import Tensor

from adawarp_monai.metrics.overlap import dice_by_label, hd95_by_label
from adawarp_monai.metrics.regularity import folded_share, sd_log_jacobian
from adawarp_monai.ops.fields import jacobian_determinant
from adawarp_monai.ops.tensors import plain


class _CaseMetric(CumulativeIterationMetric):
    """Keeps a row for each case. Means skip NaN."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = reduction

    def score(self, y_pred: Tensor, y: Any) -> Sequence[float] | np.ndarray:
        raise NotImplementedError

    def _compute_tensor(self, y_pred: Tensor, y: Tensor | None = None, **_: Any) -> Tensor:
        rows = [self.score(y_pred[item], None if y is None else y[item]) for item in range(len(y_pred))]
        return torch.tensor(np.array(rows), dtype=torch.float32, device=y_pred.device)

    def aggregate(self, reduction: str | None = None) -> Tensor:
        values, counted = do_metric_reduction(self.get_buffer(), reduction or self.reduction)
        return torch.where(counted > 0, values, torch.nan)  # MONAI gives 0, which is the best HD95


def _label_map(tensor: Tensor) -> np.ndarray:
    if tensor.shape[0] != 1:
        raise ValueError(
            f"Expected label maps with one channel, not one-hot, got a case of shape {tuple(tensor.shape)}."
        )
    return plain(tensor)[0].detach().cpu().numpy()


class LabelDiceMetric(_CaseMetric):
    """Dice for each of `labels`, from label maps `(B, 1, *spatial)`."""

    def __init__(self, labels: Sequence[int], reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.labels = labels

    def score(self, y_pred: Tensor, y: Tensor) -> np.ndarray:
        return dice_by_label(_label_map(y_pred), _label_map(y), self.labels)


class HD95Metric(_CaseMetric):
    """HD95 in mm for each of `labels`. Without `spacing`, it comes from the affine of `y`, a `MetaTensor`."""

    def __init__(self, labels: Sequence[int], spacing: Sequence[float] | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.labels, self.spacing = labels, spacing

    def score(self, y_pred: Tensor, y: Tensor) -> np.ndarray:
        spacing = self.spacing
        if spacing is None:
            if not isinstance(y, MetaTensor):
                raise ValueError("HD95 in mm needs `spacing`, or reference labels that are a MetaTensor.")
            spacing = y.affine.reshape(y.affine.shape[-2:])[:-1, : y.ndim - 1].norm(dim=0).tolist()
        return hd95_by_label(_label_map(y_pred), _label_map(y), self.labels, spacing)


class SDLogJMetric(_CaseMetric):
    """SDlogJ of fields `(B, ndim, *spatial)`; `y` is unused."""

    def score(self, y_pred: Tensor, y: Any) -> list[float]:
        return [sd_log_jacobian(jacobian_determinant(y_pred[None])[0, 0])]


class FoldedShareMetric(_CaseMetric):
    """The share of folded voxels of fields `(B, ndim, *spatial)`, inside the fixed labels `y` if they are given."""

    def score(self, y_pred: Tensor, y: Tensor | None) -> list[float]:
        return [folded_share(jacobian_determinant(y_pred[None])[0, 0], None if y is None else plain(y)[0])]


class _MetricHandler(IgniteMetricHandler):
    """An ignite handler that takes its metric's arguments. `output_transform` gives `(y_pred, y)`, or `y_pred`."""

    metric: Callable[..., CumulativeIterationMetric]

    def __init__(
        self,
        *arguments: Any,
        output_transform: Callable[[Any], Any] = lambda x: x,
        save_details: bool = True,
        **named: Any,
    ) -> None:
        def both(output: Any) -> Any:
            chosen = output_transform(output)
            return chosen if isinstance(chosen, tuple) else (chosen, None)

        super().__init__(self.metric(*arguments, **named), output_transform=both, save_details=save_details)


class LabelDiceHandler(_MetricHandler):
    metric = LabelDiceMetric


class HD95Handler(_MetricHandler):
    metric = HD95Metric


class SDLogJHandler(_MetricHandler):
    metric = SDLogJMetric


class FoldedShareHandler(_MetricHandler):
    metric = FoldedShareMetric
