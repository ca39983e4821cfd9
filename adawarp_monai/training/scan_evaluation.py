"""Scoring a network on whole scans, on the fixed label map's own grid and with the pre-alignment included."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from monai.data import CacheDataset, DataLoader
from monai.networks import eval_mode
from torch import Tensor, nn

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.transform import Transform
from adawarp_monai.networks.inference import Precision, autocast, pick_device
from adawarp_monai.training.evaluation import ScoringEvaluator
from adawarp_monai.transforms.cached import Cached
from adawarp_monai.transforms.metatensors import to_metatensor


class ScanEvaluator(ScoringEvaluator):
    """Scores each case as listed, over the labels that both of its scans hold.

    Args:
        cases: a data list with labels.
        align: an `AlignCase` with the model's preprocessing.
        network: takes the pair stacked as channels.
        device: a GPU when there is one, if None.
        precision: of the network.
    """

    def __init__(
        self,
        cases: Sequence[Mapping[str, Any]],
        align: Callable[[Mapping[str, Any]], dict[str, Any]],
        network: nn.Module,
        device: str | None = None,
        precision: Precision = "auto",
    ) -> None:
        self.precision = precision
        aligned = CacheDataset(cases, [align, _keep_shared_labels], progress=False, copy_cache=False)
        values = np.unique(np.concatenate([aligned[index]["shared"] for index in range(len(cases))]))
        super().__init__(
            [{"case": case["name"]} for case in cases],
            {str(value): value for value in values.astype(int).tolist()},
            pick_device(device),
            DataLoader(aligned, collate_fn=itemgetter(0)),
            network,
            iteration_update=_score,
            decollate=False,
        )


@Cached
def _keep_shared_labels(case: dict[str, Any]) -> dict[str, Any]:
    shared = np.setdiff1d(np.intersect1d(case["fixed_label"].array, case["moving_label"].array), [0])
    if not len(shared):
        raise ValueError(f"{case['fixed_label'].name} and {case['moving_label'].name} have no label in common.")
    return {**case, "shared": shared} | {
        key: replace(case[key], array=np.where(np.isin(case[key].array, shared), case[key].array, 0))
        for key in ("fixed_label", "moving_label")
    }


def predict_case(network: nn.Module, case: Mapping[str, Any], device: torch.device, precision: Precision) -> Field:
    """The whole field of a case from `AlignCase`, on the grid of its fixed labels."""
    pair, grid = case["pair"].to(device), case["fixed_label"].grid
    with eval_mode(network), autocast(device, precision):
        vectors = network(pair if grid.spatial_dims == 3 else pair[..., 0]).float().cpu()
    return Transform(case["affine"], Field.of(vectors, case["grid"])).field_on(grid)


def _score(engine: Any, case: Mapping[str, Any]) -> list[dict[str, Tensor]]:
    field, truth = predict_case(engine.network, case, engine.state.device, engine.precision), case["fixed_label"]
    still = Field(torch.zeros_like(field.tensor), field.grid)
    maps: dict[str, Image] = {
        "warped": field.warp_labels(case["moving_label"]),
        "unwarped": still.warp_labels(case["moving_label"]),
        "truth": truth,
    }
    return [{"pred": field.squeezed()} | {key: to_metatensor(image.tensor, image.grid) for key, image in maps.items()}]
