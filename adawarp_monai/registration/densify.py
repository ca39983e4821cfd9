"""A dense field from keypoints: `AdaKPs`, with the settings that the keypoints themselves call for."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from nibabel.affines import apply_affine
from scipy.spatial import KDTree
from torch import Tensor

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.resampling import resample
from adawarp_monai.io.images import ImageSource, read_image
from adawarp_monai.io.points import Space
from adawarp_monai.networks.blocks.bilateral import BilateralGridFilter
from adawarp_monai.networks.blocks.keypoints import AdaKPs
from adawarp_monai.networks.inference import pick_device
from adawarp_monai.ops.scattered import nearest_values
from adawarp_monai.registration.keypoints import Keypoints
from adawarp_monai.registration.screening import screen

_FEWEST_CELLS, _MOST_CELLS = 24, (128, 48)  # along a side; the most in 2D and in 3D
_MOST_NODES = 3e5
_NEARNESS_NODES = 1e5
_ENOUGH_TO_JUDGE = 8
_FLAT = 1e-3  # a direction with under this share of the points' variance is not spanned
_MOST_LABELS, _IMAGE_BINS = 16, 8
_SPLINE_SCALE = 1 / (8 * np.pi)  # the Green's function of the squared Laplacian is distance times this


def densify(
    guide: ImageSource,
    fixed_points: Any,
    moving_points: Any,
    space: Space | None = None,
    *,
    moving: ImageSource | None = None,
    smoothness: float = 1.0,
    sliding: bool | None = None,
    device: str | torch.device | None = None,
) -> Field:
    """The field on the guide's grid that carries `fixed_points` to `moving_points`. No training is needed.

    Args:
        guide: the fixed image, or a mask or label map of it: a file, a DICOM folder or an image object.
        fixed_points: keypoints in the fixed image, as a file or an array `(N, ndim)`.
        moving_points: their partners, in the same order.
        space: `"voxel"`, `"ras"` or `"lps"`, for points that do not state their own.
        moving: the moving image, if `moving_points` are voxel indices on a grid other than the guide's.
        smoothness: scales the regularisation; larger is smoother.
        sliding: whether the field may jump at the guide's edges. By default, if the keypoints show that it does.
        device: a GPU when there is one, by default.
    """
    return KeypointFit.read(guide, fixed_points, moving_points, space, moving, smoothness, sliding, device).field()


class KeypointFit:
    """Keypoints, screened for wrong matches, noise and sliding along the edges of `guide`."""

    def __init__(
        self, guide: Image, keypoints: Keypoints, smoothness: float, sliding: bool | None, device: Any
    ) -> None:
        if not 0 < smoothness < np.inf:
            raise ValueError(f"smoothness must be a positive number, got {smoothness}.")
        self.guide, self.keypoints, self.smoothness, self.device = guide, keypoints, smoothness, pick_device(device)
        grid = guide.grid
        self._extent = grid.extent[np.array(grid.shape) > 1]
        voxel = float(grid.spacing[np.array(grid.shape) > 1].min())
        self._unit = max(_cell_size(self._extent, keypoints.fixed), voxel)
        seen = nearest_values(guide.finite[0, 0], torch.from_numpy(grid.to_indices(keypoints.fixed)))
        self._scale = scale = _GuideScale.of(seen)
        fixed, moving = (torch.from_numpy(part / self._unit) for part in (keypoints.fixed, keypoints.moving))
        self.screening = screen(
            fixed, moving - fixed, scale(seen).double(), scale.bins, scale.sigma, sliding, voxel / self._unit
        )
        miss = self._unit * float(self.screening.misses.median())
        if len(fixed) >= _ENOUGH_TO_JUDGE and miss > keypoints.spread / 2:
            message = f"Neighbouring keypoints disagree by {miss:.0f} mm. Are both sets in the same order?"
            warnings.warn(message, stacklevel=2)

    @classmethod
    def read(
        cls, guide: ImageSource, fixed: Any, moving: Any, space: Space | None, partner: ImageSource, *settings: Any
    ) -> "KeypointFit":
        """From the arguments of `densify`, in their order."""
        image = read_image(guide, "the guide")
        partner = None if partner is None else read_image(partner, "the moving image")
        return cls(image, Keypoints.read(fixed, moving, space, image, partner), *settings)

    def field(self) -> Field:
        """The whole field, on the guide's grid."""
        levels = self._scale(self.guide.finite) if self.screening.independence else None
        if levels is not None and self._scale.sigma:  # or the image's noise would be printed onto the field
            levels = BilateralGridFilter(3, 3, 2 * _IMAGE_BINS, range_sigma=1.5)(levels).clamp_(0, 1)
        return self._solve(self.guide.grid, self.keypoints.moving, levels)

    def affine(self, rigid: bool) -> np.ndarray:
        """The least-squares map from fixed to moving points. It is rigid in directions that the points do not span."""
        dims, weights = self.guide.grid.spatial_dims, 1 / self.screening.noise.numpy()
        points = self.keypoints.fixed, self.keypoints.moving
        centres = [np.average(part, 0, weights) for part in points]
        fixed, moving = ((part - centre)[:, :dims] for part, centre in zip(points, centres, strict=True))
        scatter, cross = (fixed.T * weights) @ fixed, (moving.T * weights) @ fixed
        left, _, right = np.linalg.svd(cross)
        left[:, -1] *= np.linalg.det(left @ right)  # a rotation, never a reflection
        affine, linear = np.eye(4), left @ right
        if not rigid:
            linear += (cross - linear @ scatter) @ np.linalg.pinv(scatter, _FLAT, hermitian=True)
        affine[:dims, :dims] = linear
        affine[:3, 3] = centres[1] - affine[:3, :3] @ centres[0]
        return affine

    def correct(self, deformation: Field, affine: np.ndarray, locally: bool) -> Field:
        """`deformation`, which `affine` follows, plus the smooth field that takes it to the keypoints."""
        goal = apply_affine(np.linalg.inv(affine), self.keypoints.moving)
        remaining = goal - deformation.map_points(self.keypoints.fixed)
        change = self._solve(deformation.grid, self.keypoints.fixed + remaining, None, follow_motion=False)
        share = _nearness(change.grid, self.keypoints.fixed, remaining).to(self.device) if locally else 1
        return Field(deformation.tensor + share * change.tensor, deformation.grid)

    def figures(self, field: Field) -> dict[str, Any]:
        """JSON values. Points are numbered from 1 as they came, and the errors leave out the wrong matches."""
        fixed, moving, wrong = self.keypoints.fixed, self.keypoints.moving, self.screening.wrong.numpy()
        before, after = (np.linalg.norm(part - moving, axis=1)[~wrong] for part in (fixed, field.map_points(fixed)))
        return {
            "count": len(self.keypoints.rows),
            "duplicates": len(self.keypoints.rows) - len(fixed),
            "wrong_matches": (np.flatnonzero(wrong[self.keypoints.rows]) + 1).tolist(),
            "sliding": self.screening.independence > 0,
            "mean_mm_before": float(before.mean()),
            "mean_mm_after": float(after.mean()),
            "mean_mm_left_out": self._unit * float(self.screening.misses[~wrong].mean()),
        }

    def _solve(self, grid: Grid, goal: np.ndarray, levels: Tensor | None, follow_motion: bool = True) -> Field:
        bins = 1 if levels is None else self._scale.bins
        coarsening = max(1, (bins * np.prod(self._extent / self._unit) / _MOST_NODES) ** (1 / 3))
        block = AdaKPs(
            3,
            (self._unit * coarsening / grid.spacing).tolist(),
            bins,
            self.smoothness * _SPLINE_SCALE / coarsening,
            independence=self.screening.independence,
            range_sigma=self._scale.sigma,
            follow_motion=follow_motion,
        )
        starts, ends = (torch.from_numpy(grid.to_indices(part))[None] for part in (self.keypoints.fixed, goal))
        levels = torch.zeros(1, 1, *grid.shape) if levels is None else levels
        inputs = starts, ends, levels, 1 / self.screening.noise[None]
        with torch.no_grad():
            return Field(block(*(part.to(self.device, torch.float32) for part in inputs)), grid)


@dataclass(frozen=True)
class _GuideScale:
    """Maps a guide to [0, 1] by its values at the keypoints: a bin for each label, or bins over their range."""

    knots: Tensor
    bins: int
    sigma: float

    @classmethod
    def of(cls, seen: Tensor) -> "_GuideScale":
        labels = seen.unique()
        if len(labels) == 1:
            return cls(labels, 1, 0.0)
        if len(labels) <= min(_MOST_LABELS, len(seen) / 2):
            return cls(labels, len(labels) + 1, 0.0)
        bounds = seen.quantile(seen.new_tensor([0.01, 0.99]))
        return cls(bounds if bounds[0] < bounds[1] else labels[[0, -1]], _IMAGE_BINS, 2.0)

    def __call__(self, values: Tensor) -> Tensor:
        if self.sigma:
            return (values - self.knots[0]).div_(self.knots[1] - self.knots[0]).clamp_(0, 1)
        levels = torch.zeros_like(values)  # labels without keypoints share bin 0, and take the common motion
        for number, label in enumerate(self.knots, start=1):
            levels.masked_fill_(values == label, number / len(self.knots))
        return levels


def _nearness(grid: Grid, points: np.ndarray, shifts: np.ndarray) -> Tensor:
    """1 at the points, fading over a distance that lets each one's shift die out without a fold."""
    nodes = grid.coarsened(_NEARNESS_NODES)
    distances, nearest = KDTree(points).query(nodes.to_world(np.indices(nodes.shape).reshape(3, -1).T), 3)
    reach = 1.5 * nodes.spacing[np.array(nodes.shape) > 1].min() + np.linalg.norm(shifts, axis=1)
    bells = np.exp(-0.5 * (distances / reach[nearest]) ** 2).max(1)
    return resample(torch.from_numpy(1.3 * bells).view(1, 1, *nodes.shape), nodes, grid).float().clamp_max(1)


def _cell_size(extent: np.ndarray, points: np.ndarray) -> float:
    """A little under the gap between close keypoints, within limits set by the image's size."""
    distinct, side = np.unique(points, axis=0), np.exp(np.log(extent).mean())
    gap = np.percentile(KDTree(distinct).query(distinct, 2)[0][:, 1], 25)
    return float(np.clip(0.7 * gap, side / _MOST_CELLS[len(extent) == 3], side / _FEWEST_CELLS))
