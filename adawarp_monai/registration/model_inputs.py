"""Pre-alignment as a model's preprocessing asks for it: the same in use, in scoring and in training."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from torch import Tensor

from adawarp_monai.datasets.cases import load_case
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.transform import moved
from adawarp_monai.registration import prealign
from adawarp_monai.registration.scan import Scan
from adawarp_monai.registration.visits import align_visits
from adawarp_monai.transforms.preprocessing import Preprocessing

Masks = tuple[Image | None, Image | None]


def aligned_pair(
    preprocessing: Preprocessing,
    fixed: Image,
    moving: Image,
    start: np.ndarray | None = None,
    masks: Masks = (None, None),
    keep_start: bool = False,
) -> tuple[np.ndarray, Tensor]:
    """The affine from fixed to moving points, and the network's input for it: moving and fixed as channels."""
    grid = preprocessing.working_grid(fixed.grid)
    fixed, moving = preprocessing.reduce(fixed), preprocessing.reduce(moving)
    target = preprocessing.prepare(fixed, grid)

    def prepare(affine: np.ndarray) -> Tensor:
        placed = (
            moving if (affine == np.eye(4)).all() else replace(moving, grid=moved(moving.grid, np.linalg.inv(affine)))
        )
        return torch.cat([preprocessing.prepare(placed, grid), target], dim=1)

    if keep_start or preprocessing.alignment == "none" or (preprocessing.alignment == "visits" and start is not None):
        affine = np.eye(4) if start is None else start
    elif preprocessing.alignment == "visits":
        return align_visits(fixed, moving, masks, prepare)
    else:
        scans = [Scan.of(image, mask, torch.device("cpu")) for image, mask in zip((fixed, moving), masks, strict=True)]
        affine = prealign.align(scans[0], scans[1], start, rigid=preprocessing.alignment == "rigid")
    return affine, prepare(affine)


class AlignCase(Transform):
    """A dictionary transform for scoring: reads a case, and adds its `affine`, working `grid` and input `pair`."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self.preprocessing = preprocessing

    def __call__(self, case: Mapping[str, Any]) -> dict[str, Any]:
        case = load_case(case)
        fixed, moving = case.pop("fixed"), case.pop("moving")
        affine, pair = aligned_pair(self.preprocessing, fixed, moving)
        return case | {"affine": affine, "pair": pair, "grid": self.preprocessing.working_grid(fixed.grid)}


class AlignSubject(Transform):
    """A dictionary transform for training: reads a subject onto its own working grid, as plain tensors.

    It adds `frame`, the matrix from the `reference` subject's working voxels to its own. Any two subjects are then
    aligned through their frames, at the cost of one search for each subject and not one for each pair.
    """

    def __init__(self, preprocessing: Preprocessing, reference: Mapping[str, Any]) -> None:
        self.preprocessing, self.reference = preprocessing, reference

    @cached_property
    def _anchor(self) -> Image:
        return load_case({"image": self.reference["image"]})["image"]

    def __call__(self, subject: Mapping[str, Any]) -> dict[str, Tensor]:
        subject, steps = load_case(subject), self.preprocessing
        grid, dims = steps.working_grid(subject["image"].grid), subject["image"].grid.spatial_dims
        affine, _ = aligned_pair(steps, self._anchor, subject["image"])
        frame = moved(steps.working_grid(self._anchor.grid), affine).indices_in(grid)
        tensors = {"image": steps.prepare(steps.reduce(subject["image"]), grid)}
        if "label" in subject:
            tensors["label"] = steps.prepare_labels(_checked_range(subject["label"]), grid)
        axes = [*range(dims), 3]
        shaped = {key: values.reshape(1, *grid.shape[:dims]) for key, values in tensors.items()}
        return shaped | {"frame": torch.from_numpy(frame[np.ix_(axes, axes)])}


def _checked_range(labels: Image) -> Image:
    """Samples hold labels in 16 bits, and index tables with them."""
    low, high, limit = labels.array.min(), labels.array.max(), torch.iinfo(torch.int16).max
    if low < 0 or high > limit:
        raise ValueError(
            f"{labels.name} holds labels from {int(low)} to {int(high)}, and this bundle takes 0 to {limit}. "
            "Renumber them, or use `adawarp train`, which takes any."
        )
    return labels
