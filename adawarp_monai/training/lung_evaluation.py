"""Scoring fields of lungs, by the error at landmarks and at keypoints."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, Protocol

import numpy as np
import torch
from ignite.engine import Events
from monai.data import DataLoader, Dataset
from torch import nn

from adawarp_monai.datasets.lungs import POINT_KINDS
from adawarp_monai.geometry.field import Field
from adawarp_monai.metrics.overlap import dice_by_label
from adawarp_monai.metrics.regularity import folded_share, sd_log_jacobian
from adawarp_monai.training.evaluation import TableEvaluator


class LungMethod(Protocol):
    """`load` reads a case, and `field` then gives its field on the fixed mask's grid."""

    def load(self, case: Mapping[str, Any]) -> dict[str, Any]: ...

    def field(self, case: Mapping[str, Any]) -> Field: ...


class LungEvaluator(TableEvaluator):
    """Errors are in mm, on the fixed mask's own grid. The best weights are those that gain most at the keypoints."""

    def __init__(self, cases: Sequence[Mapping[str, Any]], method: LungMethod) -> None:
        self.rows, self.labels = [{"case": case["name"]} for case in cases], {}
        self.kinds = [kind for kind in POINT_KINDS if any(kind in case for case in cases)]
        super().__init__(
            torch.device("cpu"),
            DataLoader(Dataset(cases), collate_fn=itemgetter(0)),
            nn.Identity(),
            iteration_update=lambda _, case: self._score(method, case),
            decollate=False,
        )
        self.add_event_handler(Events.EPOCH_STARTED, self._start)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._summarise)

    def _start(self) -> None:
        self.scores: list[dict[str, float]] = []

    def _score(self, method: LungMethod, case: Mapping[str, Any]) -> None:
        case = method.load(case)
        self.scores.append(_figures(case, method.field(case), self.kinds))

    def _summarise(self) -> None:
        self.state.key_metric_name = "keypoints_gain_mm"
        for name in self.scores[0]:
            column = torch.tensor([[scores[name]] for scores in self.scores])
            self.state.metric_details[name], self.state.metrics[name] = column, float(column.nanmean())


def _figures(case: Mapping[str, Any], field: Field, kinds: Sequence[str]) -> dict[str, float]:
    figures: dict[str, float] = {}
    for kind in kinds:
        after = before = np.nan
        if kind in case:
            fixed, moving = case[kind]
            after, before = (np.linalg.norm(part - moving, axis=1).mean() for part in (field.map_points(fixed), fixed))
        figures |= {f"{kind}_mm": after, f"initial_{kind}_mm": before}
    if "keypoints" in kinds:
        figures["keypoints_gain_mm"] = figures["initial_keypoints_mm"] - figures["keypoints_mm"]
    lungs, determinant = case["fixed_label"].array != 0, field.jacobian().tensor[0, 0]
    warped = field.warp_labels(replace(case["moving_label"], array=case["moving_label"].array != 0))
    return figures | {
        "dice": dice_by_label(warped.array, lungs, [1])[0],
        "sdlogj": sd_log_jacobian(determinant),
        "folded_share": folded_share(determinant, torch.from_numpy(lungs)),
    }
