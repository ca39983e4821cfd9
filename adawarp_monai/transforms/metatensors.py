"""Between MONAI's `MetaTensor` and this package's geometry."""

import torch
from monai.data import MetaTensor
from monai.utils import MetaKeys, SpaceKeys
from torch import Tensor

from adawarp_monai.geometry.grid import RAS_TO_LPS, Grid


def grid_of(tensor: Tensor) -> Grid:
    """The grid of a channel-first tensor. A plain tensor has 1 mm voxels."""
    if tensor.ndim not in (3, 4):
        raise ValueError(f"Expected a channel-first 2D or 3D image, got shape {tuple(tensor.shape)}.")
    tensor = tensor if isinstance(tensor, MetaTensor) else MetaTensor(tensor)
    grid = Grid.of(tensor.shape[1:], tensor.affine.cpu().numpy())
    in_lps = tensor.meta.get(MetaKeys.SPACE) == SpaceKeys.LPS
    return Grid(grid.shape, RAS_TO_LPS @ grid.affine, grid.spatial_dims) if in_lps else grid


def to_metatensor(values: Tensor, grid: Grid, name: str = "image") -> MetaTensor:
    """From `(1, C, X, Y, Z)`."""
    return MetaTensor(
        values[0] if grid.spatial_dims == 3 else values[0, ..., 0],
        torch.from_numpy(grid.affine),
        {"filename_or_obj": name},
    )
