"""Registering one pair: the one path behind Python, the bundles and the command line."""

from os import PathLike
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from adawarp_monai.io.images import ImageSource
from adawarp_monai.io.points import Space
from adawarp_monai.registration.densify import KeypointFit
from adawarp_monai.registration.features import FeatureExtractor
from adawarp_monai.registration.inputs import Side, check_pair
from adawarp_monai.registration.keypoint_stages import KeypointStages
from adawarp_monai.registration.keypoints import Keypoints
from adawarp_monai.registration.result import Result
from adawarp_monai.registration.settings import Kind, Settings
from adawarp_monai.registration.stages import Stages

_QUIET_SECONDS = 2


def register(
    fixed: ImageSource,
    moving: ImageSource,
    model: Any = None,
    *,
    refine: bool = False,
    fixed_mask: ImageSource | None = None,
    moving_mask: ImageSource | None = None,
    initial: str | PathLike[str] | np.ndarray | None = None,
    transform: Kind = "deformable",
    smoothness: float = 1.0,
    fixed_labels: ImageSource | None = None,
    moving_labels: ImageSource | None = None,
    fixed_points: Any = None,
    moving_points: Any = None,
    fixed_keypoints: Any = None,
    moving_keypoints: Any = None,
    space: Space | None = None,
    fill: float | None = None,
    force: bool = False,
    device: str | torch.device | None = None,
    features: FeatureExtractor | None = None,
    bilateral: bool = True,
    progress: bool = True,
) -> Result:
    """Finds the field that warps `moving` onto `fixed`.

    Args:
        fixed: a file, a DICOM folder, or a `MetaTensor`, nibabel or ITK image.
        moving: likewise.
        model: a shipped bundle's name, or the folder of a bundle or training run. Without one, no training is needed.
        refine: follow the model by gradient refinement.
        fixed_mask: only its non-zero voxels drive the optimisation. A network always sees the whole image.
        moving_mask: likewise.
        initial: where pre-alignment starts: an ITK transform file, or a 4x4 matrix from fixed to moving points in RAS
            mm. `"none"` says that the scans are already aligned. By default the start is searched for.
        transform: stop after `"rigid"` or `"affine"`.
        smoothness: scales the regularisation; larger is smoother.
        fixed_labels: a label map or RTSTRUCT, to score against.
        moving_labels: a label map or RTSTRUCT, to move.
        fixed_points: landmarks, as a file or an array, to move and to score.
        moving_points: their partners, in the same order.
        fixed_keypoints: matched points that drive the registration, as a file or an array. They are not a score.
        moving_keypoints: their partners, in the same order.
        space: `"voxel"`, `"ras"` or `"lps"`, for points that do not state their own.
        fill: the warped image's value outside the moving one. By default air for CT, and otherwise zero.
        force: use the model on input clearly unlike what it was trained for.
        device: a GPU when there is one, by default.
        features: replaces MIND in the search and the refinement.
        bilateral: filter the cost volumes in the bilateral grid, and not by a plain Gaussian.
        progress: show a bar on stderr once the work has taken two seconds.
    """
    settings = Settings(model, refine, initial, transform, smoothness, bilateral, features, force, fill, device)
    sides = (
        Side.read("fixed", fixed, fixed_mask, fixed_labels, fixed_points, space),
        Side.read("moving", moving, moving_mask, moving_labels, moving_points, space),
    )
    check_pair(*sides)
    if fixed_keypoints is None and moving_keypoints is None:
        stages, fit = Stages(*sides, settings), None
    else:
        keypoints = Keypoints.read(fixed_keypoints, moving_keypoints, space, sides[0].image, sides[1].image)
        fit = KeypointFit(sides[0].image, keypoints, smoothness, sliding=False, device=device)
        stages = KeypointStages(*sides, settings, fit)
    layout = "{desc} {bar:20} {n}/{total} {elapsed}"
    with (
        torch.no_grad(),
        tqdm(stages.plan(), delay=_QUIET_SECONDS, leave=False, disable=not progress, bar_format=layout) as steps,
    ):
        for description, step in steps:
            steps.set_description_str(description, refresh=steps.format_dict["elapsed"] > _QUIET_SECONDS)
            step()
    found = stages.transform()
    return Result(*sides, found, found.field_on(sides[0].image.grid), settings, fit)
