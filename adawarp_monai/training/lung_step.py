"""Training on lungs: samples that carry keypoints, and the loss of the paper's Appendix D."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from nibabel.affines import apply_affine
from torch import Tensor, nn

from adawarp_monai.losses.keypoints import KeypointLoss
from adawarp_monai.networks.nets.adacost import Estimate
from adawarp_monai.training.objective import RegistrationLoss
from adawarp_monai.training.volume_augmentation import VolumeAugmentation


class LungAugmentation(VolumeAugmentation):
    """Crops, turns and mirrors both scans alike, and carries `keypoints` of their keypoints along.

    A case's `keypoints` are `(2, N, 3)` in its voxels: moving, then fixed, like the images.
    """

    def __init__(self, crop_size: Sequence[int], flips: Sequence[int] = (), keypoints: int = 512) -> None:
        super().__init__(crop_size, jitter=0, bend=0, flips=flips)
        self.keypoints = keypoints

    def __call__(self, case: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Tensor]:
        pose, points = super()._pose(case, rng), case["keypoints"].numpy()
        sample = super().__call__({**case, "pose": pose}, rng)
        points = apply_affine(np.linalg.inv(pose), points[:, rng.choice(points.shape[1], self.keypoints)])
        return sample | {"mask": sample["mask"][:, :1].contiguous(), "keypoints": torch.from_numpy(points).float()}

    def _pose(self, case: Mapping[str, Any], rng: np.random.Generator) -> np.ndarray:
        return case["pose"]


class LungLoss(RegistrationLoss):
    """`RegistrationLoss`, whose arguments it takes, plus `keypoints` times the error at the keypoints in voxels."""

    def __init__(self, similarity: nn.Module, smoothness: float, keypoints: float, **weights: Any) -> None:
        super().__init__(similarity, smoothness, **weights)
        self.keypoints, self.keypoint_error = keypoints, KeypointLoss()

    def forward(self, estimate: Estimate, sample: Mapping[str, Tensor]) -> Tensor:
        moving, fixed = sample["keypoints"].unbind(1)
        error = self.keypoint_error(estimate.field, torch.cat([fixed, moving]), torch.cat([moving, fixed]))
        return super().forward(estimate, sample) + self.keypoints * error
