"""What the lung bundle runs: fields from keypoints, which need no weights, or from a network."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform as CachedTransform
from nibabel.affines import apply_affine
from torch import Tensor, nn

from adawarp_monai.datasets.lungs import LungPairs, load_lungs
from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.transform import moved
from adawarp_monai.io.atomic import staged_folder
from adawarp_monai.io.fields import write_field
from adawarp_monai.networks.inference import Precision, pick_device
from adawarp_monai.registration.densify import densify
from adawarp_monai.registration.model_inputs import AlignCase
from adawarp_monai.registration.pair import register
from adawarp_monai.training.scan_evaluation import predict_case
from adawarp_monai.training.weights import WEIGHTS
from adawarp_monai.training.workflow import require
from adawarp_monai.transforms.preprocessing import Preprocessing
from adawarp_monai.workflows.densify import densify_files
from adawarp_monai.zoo.model import Model


def uses_network(method: str | None, bundle_root: str) -> bool:
    """By default, if there are weights."""
    if method not in (None, "keypoints", "network"):
        raise ValueError(f"method must be keypoints or network, got {method!r}.")
    return (Path(bundle_root) / WEIGHTS).is_file() if method is None else method == "network"


class FromKeypoints:
    """Ada-KPs, guided by the fixed image, or by its mask where the images are withheld."""

    needs, title = ("keypoints",), "Method: keypoints, with no network"
    load = staticmethod(load_lungs)

    def __init__(self, device: str | None = None) -> None:
        self.device = device

    def field(self, case: Mapping[str, Any]) -> Field:
        guide, grid = case.get("fixed", case["fixed_label"]), case["fixed_label"].grid
        fixed, moving = case["keypoints"]
        try:
            field = densify(guide, fixed, moving, "ras", device=self.device).cpu()
        except ValueError as error:
            raise ValueError(f"The keypoints of {case['name']}: {error}") from error
        return field if grid.matches(field.grid) else field.on(grid)


class FromNetwork:
    """Pre-alignment and the network, as `register` runs them."""

    needs, title = ("images",), "Method: network"

    def __init__(
        self, network: nn.Module, preprocessing: Preprocessing, device: str | None = None, precision: Precision = "auto"
    ) -> None:
        self.device, self.align, self.precision = pick_device(device), AlignCase(preprocessing), precision
        self.network = network.to(self.device)

    def load(self, case: Mapping[str, Any]) -> dict[str, Any]:
        return self.align(load_lungs(case))

    def field(self, case: Mapping[str, Any]) -> Field:
        return predict_case(self.network, case, self.device, self.precision)


def method_of(model: Model | None, device: str | None) -> FromKeypoints | FromNetwork:
    if model is None:
        return FromKeypoints(device)
    model.warn_if_untested()
    return FromNetwork(model.network, model.preprocessing, device, model.precision)


class PrepareLungs(CachedTransform):
    """A dictionary transform for training: a pre-aligned pair, its masks and its keypoints on the working grid."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self.align = AlignCase(preprocessing)

    def __call__(self, case: Mapping[str, Any]) -> dict[str, Tensor]:
        case = self.align(load_lungs(case))
        grid, affine, (fixed, moving) = case["grid"], case["affine"], case["keypoints"]
        prepared = {"moving": case["pair"][:, 0], "fixed": case["pair"][:, 1]}
        for key, view in (("fixed_label", grid), ("moving_label", moved(grid, affine))):
            prepared[key] = (self.align.preprocessing.prepare_labels(case[key], view)[0] != 0).to(torch.uint8)
        points = grid.to_indices(np.stack([apply_affine(np.linalg.inv(affine), moving), fixed]))
        return prepared | {"keypoints": torch.from_numpy(points)}


def write_fields(
    dataset_dir: str, split: str, model: Model | None, output: Path, device: str | None, overwrite: bool
) -> None:
    """Writes `CASE/field.nii.gz` for every pair of a split, or nothing."""
    method = method_of(model, device)
    cases = LungPairs(dataset_dir).pairs(split, method.needs)
    with staged_folder(output, [case["name"] for case in cases], overwrite) as staging:
        for case in map(method.load, cases):
            (staging / case["name"]).mkdir()
            write_field(staging / case["name"] / "field.nii.gz", method.field(case), case["fixed_label"])


def infer(
    model: Model | None,
    pair: Mapping[str, Any],
    dataset_dir: str | None,
    split: str,
    output_dir: str,
    device: str | None,
    force: bool,
    overwrite: bool,
) -> None:
    """A whole split, or else `pair`: `fixed`, `moving`, their `_keypoints` and `space`, any of which may be None."""
    output, points = Path(str(output_dir)), {key: pair[key] for key in ("fixed_keypoints", "moving_keypoints")}
    if dataset_dir is not None:
        if pair["fixed"] is not None:
            raise ValueError("Give --dataset_dir or --fixed, not both.")
        write_fields(dataset_dir, split, model, output, device, overwrite)
    elif model is not None:
        require(fixed=pair["fixed"], moving=pair["moving"])
        register(**pair, model=model, device=device, force=force).save(output, overwrite)
    elif None in (pair["fixed"], *points.values()):
        raise ValueError(
            "This bundle ships no weights, so it makes fields from keypoints. Give --dataset_dir, or --fixed with "
            "--fixed_keypoints and --moving_keypoints. For a network, train one and use the run's inference.json."
        )
    else:
        starts, ends = points.values()
        densify_files(pair["fixed"], starts, ends, output, pair["space"], pair["moving"], 1.0, None, device, overwrite)
