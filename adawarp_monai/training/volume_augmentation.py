"""Random views of two scans with near-cubic voxels, in 2D or 3D."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.linalg import expm
from torch import Tensor

from adawarp_monai.ops.sampling import resize, sample
from adawarp_monai.ops.tensors import plain
from adawarp_monai.training.contrasts import random_contrast, random_surroundings, vary_intensities

_MASK_CHANNELS = 16  # one vector of the sampling kernels


class VolumeAugmentation:
    """Turns a pair into a training sample, with the keys that `SliceStackAugmentation` gives.

    A case has `moving` and `fixed`, and may have their `_label`s and `_frame`s (see `AlignSubject`).

    Args:
        crop_size: in voxels. Crops lie about the labels, or about the brighter voxels where there are none.
        strength: scales the changes of pose and intensity. At 0 the sample is a plain central crop.
        jitter: the spread, as a strain or an angle, of each image's own change of pose.
        bend: the spread, in voxels, of each image's own smooth deformation.
        flips: the axes along which a pair may be mirrored.
        new_contrast: the chance that an image gets a random contrast. The loss still sees the real one.
        surroundings: the chance that a masked image, such as a stripped brain, gets made-up tissue around it.
        anywhere: the chance that a crop ignores the labels. A network drifts in whatever region it has not seen.
    """

    def __init__(
        self,
        crop_size: Sequence[int],
        strength: float = 1.0,
        jitter: float = 0.03,
        bend: float = 1.5,
        flips: Sequence[int] = (),
        new_contrast: float = 0.0,
        surroundings: float = 0.0,
        anywhere: float = 0.07,
    ) -> None:
        self.surroundings, self.anywhere = surroundings, anywhere
        self.crop_size, self.strength, self.flips, self.new_contrast = crop_size, strength, flips, new_contrast
        self.jitter, self.bend = jitter * strength, bend * strength

    def __call__(self, case: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Tensor]:
        dims, labelled = len(self.crop_size), "moving_label" in case and "fixed_label" in case
        frames = {side: np.asarray(case.get(f"{side}_frame", np.eye(dims + 1))) for side in ("moving", "fixed")}
        pose = np.linalg.inv(frames["fixed"]) @ self._pose(case, rng)
        images, targets, label_maps = [], [], []
        for side, frame in frames.items():
            own = self._about_centre(expm(rng.normal(0, self.jitter, (dims, dims))), rng.normal(0, self.bend, dims))
            matrix, bend = frame @ pose @ own, self._bend(rng)
            target = sample(plain(case[side])[None], bend, matrix[:dims], padding_mode="zeros")[0, 0]
            labels = torch.zeros_like(target, dtype=torch.long)
            if labelled:
                labels = sample(plain(case[f"{side}_label"])[None], bend, matrix, None, "nearest", "zeros")[0, 0].long()
            image = random_contrast(target, labels, rng) if rng.random() < self.new_contrast else target
            if self.surroundings and rng.random() < self.surroundings:
                image = random_surroundings(image, rng)
            images.append(vary_intensities(image, labels, self.strength, rng) if self.strength else image)
            targets.append(target)
            label_maps.append(labels)
        mask = coded_masks(torch.stack(label_maps), rng) if labelled else torch.zeros(2, 0, *self.crop_size)
        return {
            "image": torch.stack(images),
            "target": torch.stack(targets),
            "mask": mask,
            "labelled": torch.tensor(labelled),
        }

    def _pose(self, case: Mapping[str, Any], rng: np.random.Generator) -> np.ndarray:
        """From the crop's voxels to the fixed image's."""
        dims, size = len(self.crop_size), np.array(self.crop_size)
        if not self.strength:
            return self._about_centre(np.eye(dims), (np.array(case["fixed"].shape[1:]) - size) // 2)
        sparse = (slice(None, None, 3),) * dims
        values = plain(case["fixed"])[0][sparse].numpy()
        matter = plain(case["fixed_label"])[0][sparse].numpy() > 0 if "fixed_label" in case else values > values.mean()
        places = 3 * np.argwhere(
            matter if matter.any() and rng.random() < 1 - self.anywhere else values >= values.mean()
        )
        low, high = places.min(0), places.max(0)
        slack = np.maximum(high - low - size, 0) / 2 + size / 12
        centre = (low + high) / 2 + slack * rng.uniform(-1, 1, dims)
        spin = rng.normal(0, 0.07 * self.strength, (dims, dims))
        linear = expm(spin - spin.T + np.eye(dims) * rng.normal(0, 0.06 * self.strength))
        signs = [rng.choice([-1, 1]) if axis in self.flips else 1 for axis in range(dims)]
        return self._about_centre(linear * signs, centre - (size - 1) / 2)

    def _about_centre(self, linear: np.ndarray, shift: np.ndarray) -> np.ndarray:
        centre, matrix = (np.array(self.crop_size) - 1) / 2, np.eye(len(linear) + 1)
        matrix[:-1, :-1], matrix[:-1, -1] = linear, centre + shift - linear @ centre
        return matrix

    def _bend(self, rng: np.random.Generator) -> Tensor:
        nodes = rng.standard_normal((1, len(self.crop_size), *[n // 14 + 2 for n in self.crop_size]), np.float32)
        return resize(torch.from_numpy(nodes) * (self.bend * rng.uniform(0, 1.5)), self.crop_size)


def coded_masks(label_maps: Tensor, rng: np.random.Generator) -> Tensor:
    """Label maps `(N, *spatial)` as sixteen channels, for a Dice loss whose cost does not grow with the labels.

    Labels up to 16 get a channel each, in order. Higher ones share random channels under random signs, so their cross
    terms cancel on average, and with weights under which a small structure counts as much as a large one.
    """
    sizes = np.bincount(label_maps.flatten().numpy())
    codes = np.eye(len(sizes), _MASK_CHANNELS, -1, np.float32)
    if len(sizes) > _MASK_CHANNELS + 1:
        present = rng.permutation(np.flatnonzero(sizes[1:]) + 1)
        weights = np.sqrt(np.median(sizes[present]) / (sizes[present] + 0.2 * np.median(sizes[present])))
        codes[:] = 0
        codes[present, np.arange(len(present)) % _MASK_CHANNELS] = weights * rng.choice([-1, 1], len(present))
    return torch.nn.functional.embedding(label_maps, torch.from_numpy(codes)).movedim(-1, 1)
