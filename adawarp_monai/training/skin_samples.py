"""Training samples for `AdaSwin`: a few fixed views of each photograph, so that its frozen features can be kept."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from PIL import Image
from torch import Tensor

from adawarp_monai.datasets.skin import load_lesion
from adawarp_monai.training.samples import TrainingSamples
from adawarp_monai.transforms.photographs import PhotographPreprocessing


class LesionViews(TrainingSamples):
    """Each epoch holds every case once, shuffled, in the next of its `views`. List it among the handlers.

    A view is a random crop, flip and tint. A sample holds `image`, `label` and `key`, which numbers the view.
    """

    def __init__(
        self, cases: Sequence[Mapping[str, Any]], preprocessing: PhotographPreprocessing, seed: int, views: int
    ) -> None:
        if type(views) is not int or views < 1:
            raise ValueError(f"views must be a whole number of at least 1, got {views!r}.")
        side = preprocessing.enough
        super().__init__([_shrunk(load_lesion(case, side), side) for case in cases], None, seed)
        self.preprocessing, self.views = preprocessing, views

    def attach(self, trainer: Engine) -> None:
        super().attach(trainer)

        @trainer.on(Events.ITERATION_STARTED)
        def seed_dropout() -> None:
            torch.manual_seed(int(np.random.default_rng([self.seed, trainer.state.iteration]).integers(1 << 32)))

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        slot = int(np.random.default_rng([self.seed, self.epoch]).permutation(len(self))[index])
        view = self.epoch % self.views
        rng = np.random.default_rng([self.seed, slot, view, 1])
        extent = rng.uniform(0.85, 1, 2)
        corner = rng.uniform(0, 1 - extent)
        pair = torch.cat([self.preprocessing(picture, [*corner, *(corner + extent)]) for picture in self.cases[slot]])
        pose = (slot + 3 * view) % 8  # an odd stride meets all eight before it repeats one
        pair = pair.flip([axis for axis in (1, 2) if pose & axis])
        if pose & 4 and pair.shape[1] == pair.shape[2]:
            pair = pair.transpose(1, 2)
        image = pair[:3] * torch.from_numpy(np.exp(rng.normal(0, 0.06) + rng.normal(0, 0.025, (3, 1, 1)))).float()
        if rng.random() < 0.03:
            image = image.mean(0).expand(3, -1, -1)
        return {"image": image.clamp(0, 1), "label": pair[3:], "key": torch.tensor(view * len(self) + slot)}


def _shrunk(pictures: Sequence[Image.Image], side: int) -> list[Image.Image]:
    """ISIC's photographs would take over 50 GB as they are."""
    return [picture.resize((min(picture.width, side), min(picture.height, side))) for picture in pictures]
