"""Random views of a preprocessed pair. No label decides anything here."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adawarp_monai.ops.filtering import gaussian_blur
from adawarp_monai.ops.sampling import resize, sample
from adawarp_monai.ops.tensors import plain


class SliceStackAugmentation:
    """Turns a pair of thick-slice stacks into a training sample.

    The sample holds `image` (moving and fixed, as the network sees them), `target` (the same pair with clean
    intensities, for the loss), `mask` (a soft mask for each label and image) and `labelled`.

    Args:
        crop_size: in voxels; None along the slices keeps them all.
        labels: the label values that become masks.
        strength: scales the changes of pose and intensity. At 0 the sample is a plain central crop.
        saturation: the percentile of each pair above which the loss sees no contrast.
        trim: the chance of dropping one or two of the first slices. Otherwise a network learns that whatever ends a
            stack is an atrium.
    """

    def __init__(
        self,
        crop_size: Sequence[int | None],
        labels: Sequence[int] = (),
        strength: float = 1.0,
        saturation: float = 100.0,
        trim: float = 0.0,
    ) -> None:
        self.crop_size, self.labels, self.strength = crop_size, labels, strength
        self.saturation, self.trim = saturation, trim

    def __call__(self, case: Mapping[str, Any], rng: np.random.Generator, posed: bool = False) -> dict[str, Tensor]:
        """A `posed` case, such as a phantom, already has a random pose and the size of the crop."""
        first = int(rng.integers(1, 3)) if self.trim and rng.random() < self.trim else 0
        slices = slice(min(first, case["fixed"].shape[-1] - 1), None)
        pair = torch.stack([plain(case["moving"]), plain(case["fixed"])])[..., slices]
        shape = [size or whole for size, whole in zip(self.crop_size, pair.shape[2:], strict=True)]
        matrix = self._pose(pair, shape, rng, posed)
        bend = self._bend(shape, rng) if self.strength and not posed else None
        target = sample(pair, bend, matrix, shape, padding_mode="zeros")[:, 0]
        labelled = "fixed_label" in case
        mask = torch.zeros(2, len(self.labels), *shape)
        if labelled and self.labels:
            maps = torch.stack([plain(case["moving_label"])[0], plain(case["fixed_label"])[0]])[..., slices]
            one_hot = torch.stack([maps == label for label in self.labels], dim=-1).movedim(-1, 1)
            mask = sample(one_hot, bend, matrix, shape, padding_mode="zeros")
        image = self._change_intensities(target, rng) if self.strength else target
        return {"image": image, "target": self._for_loss(target), "mask": mask, "labelled": torch.tensor(labelled)}

    def _pose(self, pair: Tensor, shape: Sequence[int], rng: np.random.Generator, posed: bool) -> np.ndarray:
        linear, centre = np.eye(3), (np.array(pair.shape[2:]) - np.array(shape)) // 2 + (np.array(shape) - 1) / 2
        if self.strength:
            linear = np.diag(rng.choice([-1.0, 1.0], 3))
            centre[2] = (shape[2] - 1) / 2 + rng.integers(0, max(0, pair.shape[4] - shape[2]) + 1)
        if self.strength and not posed:
            angle, zoom = (
                rng.uniform(0, 2 * math.pi),
                np.exp(self.strength * (rng.uniform(-0.15, 0.2) + rng.normal(0, 0.05, 2))),
            )
            turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
            linear[:2, :2] = turn @ linear[:2, :2] * zoom
            anywhere = rng.uniform(0.2, 0.8, 2) * pair.shape[2:4]
            centre[:2] = anywhere if rng.random() < 0.05 else _centre_of_motion(pair) + rng.uniform(-9, 9, 2)
        return np.column_stack([linear, centre - linear @ ((np.array(shape) - 1) / 2)])

    def _bend(self, shape: Sequence[int], rng: np.random.Generator) -> Tensor:
        """A smooth in-plane deformation: mostly shared, for new shapes, and partly each frame's own, for new motion."""
        nodes = rng.normal(0, 2 * rng.random(), (1, 3, 6, 6, 3)) + rng.normal(0, 0.8 * rng.random(), (2, 3, 6, 6, 3))
        nodes[:, 2] = 0
        return resize(self.strength * torch.from_numpy(nodes).float(), shape)

    def _change_intensities(self, pair: Tensor, rng: np.random.Generator) -> Tensor:
        def spread(*shape: int) -> Tensor:
            return self.strength * torch.from_numpy(rng.standard_normal(shape, np.float32))

        shading = resize(0.15 * spread(1, 1, 3, 3, 2), pair.shape[1:])[0]
        gain = torch.exp(shading + 0.15 * spread(1) + 0.03 * spread(2, 1, 1, 1))
        image = pair.clamp_min(1e-6) ** torch.exp(0.2 * spread(1)) * gain
        return (image + 0.012 * spread(1).abs() * spread(*pair.shape)).clamp(0, 1)

    def _for_loss(self, pair: Tensor) -> Tensor:
        if self.saturation >= 100:
            return pair
        # Each image was scaled by its own percentile; most tissue does not move, which gives the gain between them.
        moving, fixed = pair[:, ::3, ::3].flatten(1).numpy()
        tissue = (moving > 0.05) & (fixed > 0.05)
        gain = float(np.median(fixed[tissue] / moving[tissue])) if tissue.any() else 1.0
        level = max(float(np.percentile(fixed, self.saturation)), 0.05)
        return (pair * torch.tensor([gain, 1.0]).view(2, 1, 1, 1) / level).clamp_max(1)


def _centre_of_motion(pair: Tensor) -> np.ndarray:
    """Where in the plane the two frames differ most, which is where the heart is."""
    change = (pair[:1] - pair[1:])[:, :, ::2, ::2].abs().mean(-1)
    smooth = gaussian_blur(change, 7)[0, 0].numpy()
    weight = np.maximum(smooth - 0.6 * smooth.max(), 0) + 1e-12
    return 2 * (np.indices(weight.shape) * weight).sum((1, 2)) / weight.sum()
