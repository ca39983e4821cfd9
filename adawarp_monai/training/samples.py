"""Training samples that depend on (seed, epoch, index) alone, so that a resumed run repeats an unbroken one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from ignite.engine import Engine, Events
from torch import Tensor

from adawarp_monai.datasets.phantoms import phantom_case


class TrainingSamples(torch.utils.data.Dataset):
    """Each epoch holds every case once and `phantoms` new generated hearts, shuffled. List it among the handlers."""

    def __init__(self, cases: Any, augmentation: Any, seed: int, phantoms: int = 0) -> None:
        self.cases, self.augmentation, self.seed, self.phantoms = cases, augmentation, seed, phantoms
        self.epoch = 0

    def attach(self, trainer: Engine) -> None:
        trainer.add_event_handler(Events.EPOCH_STARTED, lambda: setattr(self, "epoch", trainer.state.epoch))

    def __len__(self) -> int:
        return len(self.cases) + self.phantoms

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        slot = int(np.random.default_rng([self.seed, self.epoch]).permutation(len(self))[index])
        rng = np.random.default_rng([self.seed, self.epoch, index, 1])
        if slot < len(self.cases):
            return self.augmentation(self.cases[slot], rng)
        phantom = phantom_case([self.seed, self.epoch, index, 2], self.augmentation.crop_size[0] or 80)
        return self.augmentation({key: value.tensor[0] for key, value in phantom.items() if key != "name"}, rng, True)


class SubjectPairs(TrainingSamples):
    """Each epoch holds `pairs` random pairs of different subjects, as `AlignSubject` gives them."""

    def __init__(self, subjects: Any, augmentation: Any, seed: int, pairs: int) -> None:
        super().__init__(subjects, augmentation, seed)
        self.pairs = pairs

    def __len__(self) -> int:
        return self.pairs

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        rng = np.random.default_rng([self.seed, self.epoch, index, 1])
        case = {
            side if key == "image" else f"{side}_{key}": value
            for side, slot in zip(("fixed", "moving"), rng.choice(len(self.cases), 2, replace=False), strict=True)
            for key, value in self.cases[int(slot)].items()
        }
        return self.augmentation(case, rng)


def collate_stacks(samples: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Batches stacks of unequal height by adding empty slices."""
    if len(samples) == 1:  # without a copy, which would also reorder the masks' channels in memory
        return {key: value[None] for key, value in samples[0].items()}
    height = max(sample["image"].shape[-1] for sample in samples)

    def padded(value: Tensor) -> Tensor:
        return F.pad(value, (0, height - value.shape[-1])) if value.ndim and value.shape[-1] < height else value

    return {key: torch.stack([padded(sample[key]) for sample in samples]) for key in samples[0]}
