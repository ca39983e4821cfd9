"""A model's frozen segmenter as features for the search and the refinement: the paper's SAMConvex."""

from typing import Any

import torch
from torch import Tensor

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.resampling import resample
from adawarp_monai.networks.nets.segmenter import FrozenSegmenter
from adawarp_monai.registration.features import mind_features
from adawarp_monai.zoo.model import Model, load_model

_WEIGHT = 0.75  # beside MIND


def has_segmenter(model: Model) -> bool:
    return isinstance(getattr(model.network, "features", None), FrozenSegmenter)


class SegmenterFeatures:
    """For `register(features=...)`, which then gives it scans in the model's own window.

    Args:
        model: a bundle with a segmenter, such as `"abdomen"`.
        mind: add MIND, which also describes what the segmenter calls background.
    """

    def __init__(self, model: Any, mind: bool = True) -> None:
        self.source_model, self.mind = load_model(model), mind
        if not has_segmenter(self.source_model):
            raise ValueError(f"The model in {self.source_model.root} has no segmenter.")

    def __call__(self, image: Tensor, grid: Grid) -> Tensor:
        working = self.source_model.preprocessing.working_grid(grid)
        half = working.resized([-(-n // 2) for n in working.shape])
        with self.source_model.running_on(image.device) as network:
            logits = network.features(resample(image, grid, working), half.shape)
            shares = resample(_WEIGHT * network.features.memberships(logits)[:, 1:], half, grid)
        if not self.mind:
            return shares
        return torch.cat([mind_features(image, grid).movedim(1, -1), shares.movedim(1, -1)], -1).movedim(-1, 1)
