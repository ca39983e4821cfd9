"""Registrations whose truth is known, built without running the method."""

import numpy as np
import torch

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.transform import Transform
from adawarp_monai.io.labels import Labels
from adawarp_monai.io.points import read_points
from adawarp_monai.registration.inputs import Side
from adawarp_monai.registration.result import Result
from adawarp_monai.registration.settings import Settings
from tests.helpers import oblique_grid, save_nifti, texture

GRID = oblique_grid((40, 44, 36))


def wave(amplitude, grid=GRID):
    """A shear along the first axis, which keeps volume."""
    vectors = torch.zeros(1, 3, *grid.shape)
    vectors[0, 0] = amplitude * torch.sin(torch.arange(grid.shape[1]) / 7)[:, None]
    return Field(vectors, grid)


def known_pair(grid=GRID, labels=False, points=False, contrast=lambda values: values):
    """Two sides that `wave(2, grid)` registers exactly."""
    truth, moving = wave(2, grid), Image(texture(grid.shape), grid, "moving.nii")
    fixed = Image(contrast(truth.warp(moving, 0.5).array), grid, "fixed.nii")
    boxes = np.zeros(grid.shape, np.uint8)
    boxes[8:16, 6:20], boxes[24:30, 24:38] = 1, 7
    maps = [truth.warp_labels(Image(boxes, grid)), Image(boxes, grid)]
    marks = grid.to_world(np.array([[10.0, 11, 0], [20, 33, 0], [30, 12, 0]]))
    return [
        Side(
            image, None, Labels({"labels": part}) if labels else None, read_points(ras, None, "ras") if points else None
        )
        for image, part, ras in zip((fixed, moving), maps, (marks, truth.map_points(marks)), strict=True)
    ]


def result_of(sides, field):
    return Result(*sides, Transform(np.eye(4), field), field, Settings())


def save_shifted_pair(folder, stems=("fixed", "moving"), seed=0):
    """Small scans with labels, whose content lies two voxels further along the first axis in the second."""
    scene, boxes = texture((30, 26, 24), seed), np.zeros((30, 26, 24), np.uint8)
    boxes[10:18, 8:18, 8:16] = 1
    for stem, start in zip(stems, (2, 0), strict=True):
        for name, array in ((stem, scene), (f"labels_{stem}", boxes)):
            save_nifti(folder / f"{name}.nii.gz", array[start : start + 28], np.diag([2.0, 2, 2, 1]))
