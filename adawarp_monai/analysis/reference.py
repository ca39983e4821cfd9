"""A discontinuous reference field from label maps (Appendix A of the paper), with our optimiser for its networks."""

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.resampling import resample
from adawarp_monai.io.images import ImageSource
from adawarp_monai.registration.features import FeaturePair
from adawarp_monai.registration.inputs import Side, check_pair
from adawarp_monai.registration.refine import Level, refine
from adawarp_monai.registration.scan import Scan

_LEVELS = Level(3, 4, 30), Level(2, 2, 30), Level(1, 2, 60)
_MASK_WEIGHT, _OUTLINE_WEIGHT, _INTENSITY_WEIGHT = 2.5, 2.0, 4.0
_REACH = 4.0  # voxels over which the distance to a region's outline saturates


def reference_field(
    fixed: ImageSource, moving: ImageSource, fixed_labels: ImageSource, moving_labels: ImageSource
) -> Field:
    """Registers each labelled region, and the background, on its own. Each fixed voxel takes its region's field.

    The field is smooth within a region and may jump between two. The scans must share a contrast and be aligned, as
    two phases of a heartbeat are. A label that only one map holds counts as background.
    """
    sides = (
        Side.read("fixed", fixed, None, fixed_labels, None, None),
        Side.read("moving", moving, None, moving_labels, None, None),
    )
    check_pair(*sides)
    first, second = (Scan.of(side.image, None, torch.device("cpu")) for side in sides)
    grid, fixed_grid, second = first.grid, sides[0].image.grid, second.on(first.grid)
    maps = [_labels_on(side, grid) for side in sides]
    shared = torch.from_numpy(np.setdiff1d(np.intersect1d(maps[0].numpy(), maps[1].numpy()), [0]))
    if not len(shared):
        names = " and ".join(_label_map(side).name for side in sides)
        raise ValueError(f"{names} share no label within {sides[0].image.name}. Are the scans aligned?")

    def register_region(masks: list[Tensor]) -> Tensor:
        features = _features(first, masks[0]), _features(second, masks[1])
        pair = FeaturePair(grid, *features, first.values, second.values, first.weight, second.weight)
        found = refine(pair, None, 1.0, _LEVELS)
        assert found is not None
        return found.on(fixed_grid).tensor

    field, regions = register_region([~torch.isin(labels, shared) for labels in maps]), _labels_on(sides[0], fixed_grid)
    for label in shared:
        field = torch.where(regions == label, register_region([labels == label for labels in maps]), field)
    return Field(field, fixed_grid)


def _label_map(side: Side) -> Image:
    if side.labels is None or side.labels.structures:
        raise ValueError(f"{side.image.name} needs a label map. Radiotherapy structures will not do: they may overlap.")
    return side.labels.maps["labels"]


def _labels_on(side: Side, grid: Grid) -> Tensor:
    labels = _label_map(side)
    return resample(labels.tensor, labels.grid, grid, mode="nearest", fill=0)


def _features(scan: Scan, mask: Tensor) -> Tensor:
    """The region alone, as its mask and its intensities; and its outline's distance, which pulls from further off."""
    inside, spacing = mask[0, 0].numpy(), scan.grid.spacing / scan.grid.spacing.min()
    outline = torch.zeros_like(scan.values)
    if inside.any() and not inside.all():
        depth = distance_transform_edt(inside, spacing) - distance_transform_edt(~inside, spacing)
        outline[0, 0] = torch.from_numpy(depth / _REACH).tanh()
    return torch.cat([_MASK_WEIGHT * mask, _OUTLINE_WEIGHT * outline, _INTENSITY_WEIGHT * scan.values * mask], dim=1)
