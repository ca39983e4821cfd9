"""Scoring a network on labelled pairs, with MONAI's evaluator."""

import csv
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from monai.data import CacheDataset, DataLoader
from monai.engines import SupervisedEvaluator
from monai.handlers import from_engine
from monai.inferers import Inferer
from monai.transforms import Compose
from torch import Tensor, nn

from adawarp_monai.datasets.cases import both_directions, load_case
from adawarp_monai.io.atomic import staged_folder
from adawarp_monai.metrics.cumulative import FoldedShareHandler, HD95Handler, LabelDiceHandler, SDLogJHandler
from adawarp_monai.networks.inference import Precision, autocast, pick_device
from adawarp_monai.ops.sampling import warp
from adawarp_monai.ops.tensors import plain
from adawarp_monai.training.distributed import gather_rows, process_count, share_of
from adawarp_monai.transforms.pairs import CropOrPadPaird
from adawarp_monai.transforms.preprocessing import Preprocessing

logger = logging.getLogger(__name__)


class TableEvaluator(SupervisedEvaluator):
    """Can write its metrics as a table. `rows` name what was scored, and `labels` a metric's columns."""

    rows: Sequence[Mapping[str, str]]
    labels: Mapping[str, int]
    counted = "pairs"

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        """Several processes score a share each, and all end with the figures and rows of a lone one."""
        if process_count() == 1:
            return super().run(global_epoch)
        whole: Any = self.data_loader
        self.data_loader = torch.utils.data.DataLoader(
            whole.dataset, whole.batch_size, sampler=share_of(whole.dataset), collate_fn=whole.collate_fn
        )
        self.state.epoch_length = len(self.data_loader)
        super().run(global_epoch)
        self.state.metric_details = gather_rows(self.state.metric_details, len(whole.dataset))
        for metric, rows in self.state.metric_details.items():  # the means so far count the filling too
            self.state.metrics[metric] = float(rows.nanmean(1).nanmean())

    def write_scores(self, output_dir: str, overwrite: bool) -> None:
        """Runs, and writes `cases.csv` and `summary.json`."""
        with staged_folder(Path(str(output_dir)), ("cases.csv", "summary.json"), overwrite) as folder:
            self.run()
            columns = {}
            for metric, details in self.state.metric_details.items():
                scores = details.cpu().numpy().astype(float)
                columns[metric] = np.nanmean(scores, axis=1)
                if scores.shape[1] > 1:
                    columns |= {f"{metric}_{name}": scores[:, place] for place, name in enumerate(self.labels)}
            with (folder / "cases.csv").open("w", newline="", encoding="utf-8") as stream:
                rows = zip(self.rows, np.round(list(columns.values()), 6).T, strict=True)
                csv.writer(stream).writerows(
                    [[*self.rows[0], *columns], *([*names.values(), *row] for names, row in rows)]
                )
            means = {name: round(float(np.nanmean(column)), 6) for name, column in columns.items()}
            summary = {self.counted: len(self.rows)} | means
            (folder / "summary.json").write_text(json.dumps(summary, indent=4) + "\n", encoding="utf-8")
        logger.info("%s", "\n".join(f"{name}: {value}" for name, value in summary.items()))


class ScoringEvaluator(TableEvaluator):
    """Dice, HD95 in mm, SDlogJ and the folded share of the fixed labels.

    Each output holds the field `pred` and the label maps `warped`, `unwarped` and `truth`. `rows` name the pairs.
    """

    def __init__(
        self,
        rows: Sequence[Mapping[str, str]],
        labels: Mapping[str, int],
        device: torch.device,
        loader: DataLoader,
        network: nn.Module,
        **engine: Any,
    ) -> None:
        self.rows, self.labels, values = rows, labels, list(labels.values())
        overlap, field = from_engine(["warped", "truth"]), from_engine(["pred", "truth"])
        super().__init__(
            device,
            loader,
            network.to(device),
            key_val_metric={"dice": LabelDiceHandler(values, output_transform=overlap)},
            additional_metrics={
                "initial_dice": LabelDiceHandler(values, output_transform=from_engine(["unwarped", "truth"])),
                "hd95_mm": HD95Handler(values, output_transform=overlap),
                "sdlogj": SDLogJHandler(output_transform=field),
                "folded_share": FoldedShareHandler(output_transform=field),
            },
            **engine,
        )


class RegistrationEvaluator(ScoringEvaluator):
    """Scores each case in both directions, on a crop of the working grid, as the ACDC protocol does.

    Args:
        cases: a data list with labels.
        preprocessing: the model's.
        network: takes the pair stacked as channels.
        labels: each label's value, by name.
        crop_size: the protocol's crop about the image centre.
        device: a GPU when there is one, if None.
        precision: of the network.
    """

    def __init__(
        self,
        cases: Sequence[Mapping[str, Any]],
        preprocessing: Preprocessing,
        network: nn.Module,
        labels: Mapping[str, int],
        crop_size: Sequence[int],
        device: str | None = None,
        precision: Precision = "auto",
    ) -> None:
        pairs = both_directions(cases)
        steps = Compose([load_case, preprocessing, CropOrPadPaird(spatial_size=crop_size)])
        super().__init__(
            [{"case": pair["name"], "direction": pair["direction"]} for pair in pairs],
            labels,
            pick_device(device),
            DataLoader(CacheDataset(pairs, steps, progress=False, copy_cache=False)),
            network,
            prepare_batch=_prepare_pair,
            inferer=_UnpaddedInferer(precision),
            postprocessing=Compose(_warp_labels),
        )


class _UnpaddedInferer(Inferer):
    """Leaves out the protocol's empty slices. They move within their plane like the nearest real one."""

    def __init__(self, precision: Precision) -> None:
        self.precision = precision

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        filled = plain(inputs).flatten(0, -2).any(0).nonzero()
        start, stop = int(filled[0]), int(filled[-1]) + 1
        with autocast(inputs.device, self.precision):
            field = network(plain(inputs)[..., start:stop]).float()
        padding = (start, inputs.shape[-1] - stop, 0, 0, 0, 0)
        return torch.cat([F.pad(field[:, :2], padding, "replicate"), F.pad(field[:, 2:], padding)], dim=1)


def _prepare_pair(batch: Mapping[str, Tensor], device: torch.device, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
    images, labels = (torch.cat([batch[f"moving{kind}"], batch[f"fixed{kind}"]], 1) for kind in ("", "_label"))
    return images.to(device), labels.to(device)


def _warp_labels(output: Mapping[str, Any]) -> dict[str, Any]:
    moving, fixed = output["label"][:1], output["label"][1:]
    warped = warp(plain(moving)[None], output["pred"][None], "nearest", "zeros")[0]
    return {**output, "warped": warped, "unwarped": moving, "truth": fixed}
