"""Scans for subjects of whom only a label map exists: another subject's scan, bent to fit and then retouched."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.io.labels import read_label_map
from adawarp_monai.ops.filtering import gaussian_blur
from adawarp_monai.ops.sampling import sample, warp
from adawarp_monai.registration.features import FeaturePair
from adawarp_monai.registration.refine import ALL_LEVELS, refine
from adawarp_monai.transforms.preprocessing import Preprocessing


def synthesise_subjects(
    label_maps: Sequence[Path], donors: Any, preprocessing: Preprocessing, copies: int = 1
) -> list[dict[str, Tensor]]:
    """`copies` subjects for each map, as `AlignSubject` gives them. The `donors`, which it prepared, take turns."""
    subjects: list[dict[str, Tensor]] = []
    for path in label_maps:
        image = read_label_map(path)
        labels = preprocessing.prepare_labels(image, preprocessing.working_grid(image.grid))[0]
        for _ in range(copies):
            subjects.append(_dress(labels, donors[len(subjects) % len(donors)], str(path)))
    return subjects


def _dress(labels: Tensor, donor: Mapping[str, Tensor], name: str) -> dict[str, Tensor]:
    shared = np.intersect1d(labels, donor.get("label", 0))[1:]
    if len(shared) < 4:
        raise ValueError(f"{name} shares {len(shared)} labels with a training subject, and synthesis needs four.")
    matrix, shape = _match_centres(labels[0].numpy(), donor["label"][0].numpy(), shared), labels.shape[1:]
    image = sample(donor["image"][None], None, matrix, shape, "linear", "zeros")
    worn = sample(donor["label"][None], None, matrix, shape, "nearest", "zeros")
    wanted, offered, ones = _masks(labels[None], shared), _masks(worn, shared), torch.ones_like(image)
    grid = Grid(tuple(shape), np.eye(4))
    pair = FeaturePair(grid, gaussian_blur(wanted, 1.0), gaussian_blur(offered, 1.0), image, image, ones, ones)
    found = refine(pair, None, 0.3, ALL_LEVELS[:1] + ALL_LEVELS)
    assert found is not None
    field = found.on(grid).tensor
    image, fits = warp(image, field), warp(worn, field, "nearest") == labels
    # Where the bent scan still shows the wrong structure, it takes the intensity of the right one nearby.
    known = wanted * fits
    means = (known * image).sum((2, 3, 4), keepdim=True) / known.sum((2, 3, 4), keepdim=True).clamp_min(1)
    nearby = (gaussian_blur(known * image, 1.5) + 1e-3 * means) / (gaussian_blur(known, 1.5) + 1e-3)
    image = torch.where(fits, image, (nearby * wanted).sum(1, keepdim=True))
    return {"image": image[0], "label": labels, "frame": torch.from_numpy(np.linalg.inv(matrix)) @ donor["frame"]}


def _match_centres(ours: np.ndarray, theirs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The shift and scale, from our voxels to theirs, that bring the structures' centres together."""
    a, b = (np.array(ndimage.center_of_mass(values > 0, values, labels)) for values in (ours, theirs))
    matrix = np.diag([*[np.sqrt(b.var(0).sum() / a.var(0).sum())] * 3, 1])
    matrix[:3, 3] = b.mean(0) - matrix[0, 0] * a.mean(0)
    return matrix


def _masks(labels: Tensor, values: np.ndarray) -> Tensor:
    return (labels[:, 0, ..., None] == torch.tensor([0, *values])).float().movedim(-1, 1)
