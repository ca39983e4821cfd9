"""Training samples from the cache: pictures, volumes or thick-slice stacks, of which any may lack labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adawarp_monai.training.samples import SubjectPairs
from adawarp_monai.training.volume_augmentation import VolumeAugmentation, coded_masks

_ANYWHERE = 0.25  # the share of crops that ignore where the labels are


class OwnSamples(SubjectPairs):
    """Each epoch holds `pairs` samples, however large the data. Listed pairs take turns, across epochs too."""

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        if self.cases.any_two:
            return super().__getitem__(index)
        lap, place = divmod(max(self.epoch - 1, 0) * self.pairs + index, len(self.cases))
        slot = np.random.default_rng([self.seed, lap]).permutation(len(self.cases))[place]
        return self.augmentation(self.cases[int(slot)], np.random.default_rng([self.seed, self.epoch, index, 1]))


class OwnAugmentation(VolumeAugmentation):
    """With `thick_slices`, every change stays within the slices.

    With `masks`, an unlabelled sample gets empty ones, so that it can share a batch with a labelled one.
    """

    def __init__(self, crop_size: Sequence[int], thick_slices: bool, masks: bool, **strengths: Any) -> None:
        super().__init__(crop_size, **strengths)
        self.thick_slices, self.masks, self.added_motion = thick_slices, masks, np.array([self.jitter, self.bend])

    def __call__(self, case: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Tensor]:
        # Only samples with no motion added teach a network to leave still tissue alone.
        self.jitter, self.bend = self.added_motion * rng.integers(2)
        sample = super().__call__(case, rng)
        if self.masks and not sample["labelled"]:
            sample["mask"] = coded_masks(torch.zeros(2, *self.crop_size, dtype=torch.long), rng)
        return sample

    def _pose(self, case: Mapping[str, Any], rng: np.random.Generator) -> np.ndarray:
        matrix = super()._pose({"fixed": case["fixed"]} if rng.random() < _ANYWHERE else case, rng)
        if self.thick_slices:
            matrix[2, 3] = rng.integers(0, max(0, case["fixed"].shape[-1] - self.crop_size[2]) + 1)
        return matrix

    def _about_centre(self, linear: np.ndarray, shift: np.ndarray) -> np.ndarray:
        if self.thick_slices:
            linear, shift = np.block([[linear[:2, :2], np.zeros((2, 1))], [0, 0, 1]]), shift * [1, 1, 0]
        return super()._about_centre(linear, shift)

    def _bend(self, rng: np.random.Generator) -> Tensor:
        bend = super()._bend(rng)
        if self.thick_slices:
            bend[:, 2] = 0
        return bend
