"""Generated subjects that share one anatomy: a body with six organs, in Hounsfield units."""

from typing import Any

import numpy as np
import torch

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.transform import voxel_positions
from adawarp_monai.ops.filtering import gaussian_blur
from adawarp_monai.ops.sampling import resize

_BODY = (0.8, 0.7, 0.85)
_ORGANS = (  # centre and radii as shares of half the image, and intensity
    ((0.35, 0.0, 0.3), (0.3, 0.4, 0.35), 110),
    ((-0.4, 0.15, 0.35), (0.2, 0.25, 0.25), 150),
    ((0.35, 0.25, -0.35), (0.17, 0.17, 0.28), 200),
    ((-0.35, 0.25, -0.3), (0.17, 0.17, 0.28), 200),
    ((-0.15, -0.3, 0.0), (0.3, 0.18, 0.25), 40),
    ((-0.03, 0.15, 0.0), (0.1, 0.1, 0.7), 250),
)


def body_phantom(seed: int, size: int = 48, spacing: float = 4.0) -> dict[str, Any]:
    """A subject: `name`, `image` and `label`."""
    rng, shape = np.random.default_rng(seed), (size,) * 3
    bend = resize(torch.from_numpy(rng.normal(0, 0.08, (1, 3, 4, 4, 4))).float(), shape)[0].movedim(0, -1)
    places = (voxel_positions(np.eye(4), shape, bend) * (2 / size) - 1 + bend).numpy()
    labels = np.zeros(shape, np.uint8)
    values = np.where(np.square(places / _BODY).sum(-1) < 1, -60.0, -125.0)
    for label, (centre, radii, intensity) in enumerate(_ORGANS, start=1):
        inside = np.square((places - centre) / (radii * rng.uniform(0.85, 1.15, 3))).sum(-1) < 1
        labels[inside], values[inside] = label, intensity + rng.normal(0, 10)
    values += rng.normal(0, 12, shape) * (values > -125)
    image = gaussian_blur(torch.from_numpy(values).float()[None, None], 0.6, renormalise=True)[0, 0].numpy()
    grid, name = Grid(shape, np.diag([spacing] * 3 + [1.0])), f"body{seed}"
    return {"name": name, "image": Image(image, grid, name), "label": Image(labels, grid, name)}
