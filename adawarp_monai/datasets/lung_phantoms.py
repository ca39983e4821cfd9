"""Generated breathing pairs: two lungs with vessels, which slide along the ribs as the diaphragm falls."""

from typing import Any

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image

_KEYPOINTS, _LANDMARKS = 400, 50
_KEYPOINT_NOISE = 0.5  # mm, on each coordinate


def lung_phantom(seed: int, size: int = 64, spacing: float = 3.0) -> dict[str, Any]:
    """A case as `LungPairs` lists them, in Hounsfield units. The fixed image is the exhaled one."""
    rng, grid = np.random.default_rng(seed), Grid((size,) * 3, np.diag([spacing] * 3 + [1.0]))
    x, y, z = places = (np.indices(grid.shape, np.float32) + 0.5) * (2 / size) - 1
    width, depth = rng.uniform(0.7, 0.82), rng.uniform(0.52, 0.64)
    radius = np.hypot(x / width, y / depth)
    dome = -0.45 - 0.9 * ((np.abs(x) - width / 2) ** 2 + y**2)
    lungs = (np.hypot(radius, np.maximum(z - 0.1, 0) / 0.7) < 1) & (np.abs(x) > 0.1) & (z > dome)
    ridges = [gaussian_filter(rng.standard_normal(grid.shape, np.float32), 2.2) for _ in range(2)]
    vessels = np.exp(-sum(np.square(ridge / ridge.std()) for ridge in ridges) / 0.2)  # where two surfaces cross
    ribs = (np.abs(radius - 1.09) < 0.05) & (np.sin(16 * z + 4 * y) > 0.4)
    inhaled = np.select([lungs, ribs, radius < 1.2], [-880 + 800 * vessels, 500, 40], -1000)

    vectors = rng.uniform(0.02, 0.05) * places * np.reshape([1, 1.5, 0], (3, 1, 1, 1))
    vectors[2] -= rng.uniform(0.08, 0.2) * np.clip((0.8 - z) / 1.3, 0, 1) * (radius < 1)
    vectors[2] += 0.02 * np.sin(3 * x + rng.uniform(0, 6)) * np.cos(3 * y + rng.uniform(0, 6)) * (radius < 1)
    field = Field.of(torch.from_numpy(vectors * size / 2).float(), grid)

    name, mask = f"lungs{seed}", Image(lungs.astype(np.uint8), grid, f"lungs{seed}")
    moving = Image(gaussian_filter(inhaled.astype(np.float32), 0.5), grid, name)
    scans, exhaled = {"fixed": field.warp(moving, -1000).array, "moving": moving.array}, field.warp_labels(mask)
    points = grid.to_world(rng.permutation(np.argwhere(exhaled.array))[: _KEYPOINTS + _LANDMARKS])
    partners = field.map_points(points)
    partners[_LANDMARKS:] += rng.normal(0, _KEYPOINT_NOISE, partners[_LANDMARKS:].shape)
    return {
        "name": name,
        **{side: Image(rng.normal(scan, 15).astype(np.float32), grid, name) for side, scan in scans.items()},
        "fixed_label": exhaled,
        "moving_label": mask,
        "landmarks": (points[:_LANDMARKS], partners[:_LANDMARKS]),
        "keypoints": (points[_LANDMARKS:], partners[_LANDMARKS:]),
    }
