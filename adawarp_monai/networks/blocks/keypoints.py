"""Ada-KPs: a dense field from matched keypoints, through a bilateral grid (the paper's Appendix D)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from adawarp_monai.networks.blocks.bilateral import BilateralSlice
from adawarp_monai.ops.bilateral import count_cells
from adawarp_monai.ops.inpainting import bin_covariance, fill_grid
from adawarp_monai.ops.sampling import sample
from adawarp_monai.ops.scattered import Scattered, nearest_values
from adawarp_monai.ops.tensors import precise

_MARGIN = 4  # cells around the moved keypoints


class AdaKPs(nn.Module):
    """Splats the keypoints' displacements, fills the grid smoothly, and slices. It has no weights.

    Gradients reach both sets of points, the guide and the confidences.

    Args:
        spatial_dims: 2 or 3.
        spatial_rate: voxels to a cell; one number, or one for each axis. Cells should be cubes in millimetres.
        range_bins: nodes along the guide's range.
        smoothness: the weight of roughness against the keypoints; towards 0 they are met exactly.
        tension: 1 penalises the gradient alone, as the paper does; 0 the Laplacian alone, as a spline does.
        independence: 0 moves all bins as one; towards 1 they slide freely past each other.
        range_sigma: over how many bins motion stays alike; 0 for a guide of labels.
        follow_motion: solve once more, with distances measured after the motion.
    """

    def __init__(
        self,
        spatial_dims: int,
        spatial_rate: float | Sequence[float] = 4,
        range_bins: int = 8,
        smoothness: float = 0.01,
        tension: float = 0.001,
        independence: float = 0.5,
        range_sigma: float = 2.0,
        follow_motion: bool = False,
    ) -> None:
        super().__init__()
        if not (smoothness > 0 and 0 <= tension <= 1 and 0 <= independence <= 1):
            raise ValueError(
                "Expected a positive smoothness, and tension and independence in [0, 1], "
                f"got {smoothness}, {tension} and {independence}."
            )
        self.slice = BilateralSlice(spatial_dims, spatial_rate, range_bins)
        self.covariance = bin_covariance(range_bins, independence, range_sigma)
        self.smoothness, self.tension, self.follow_motion = smoothness, tension, follow_motion

    def forward(
        self, fixed_points: Tensor, moving_points: Tensor, guide: Tensor, confidence: Tensor | None = None
    ) -> Tensor:
        """The field `(B, ndim, *spatial)` in voxels.

        Points are `(B, N, ndim)` in the voxels of `guide`, which is `(B, 1, *spatial)` in [0, 1]. `confidence` is
        `(B, N)`; a pair at 0 is left out, so sets of different sizes can be padded.
        """
        fixed, moving, guide = precise(fixed_points), precise(moving_points), precise(guide)
        dims = len(self.slice.rates)
        if fixed.shape != moving.shape or fixed.shape[::2] != (len(guide), dims) or guide.shape[1:-dims] != (1,):
            raise ValueError(
                f"Expected two sets of points (B, N, {dims}) and a guide (B, 1, *spatial), got {tuple(fixed.shape)}, "
                f"{tuple(moving.shape)} and {tuple(guide.shape)}."
            )
        confidence = torch.ones_like(fixed[..., 0]) if confidence is None else precise(confidence)
        with torch.autocast(guide.device.type, enabled=False):
            grids = [self._grid(*item) for item in zip(fixed, moving, guide[:, 0], confidence, strict=True)]
        return self.slice(torch.stack(grids).movedim(2, -1), guide)

    def _grid(self, fixed: Tensor, moving: Tensor, guide: Tensor, confidence: Tensor) -> Tensor:
        fixed, moving, confidence = (part[confidence > 0] for part in (fixed, moving, confidence))
        if not len(fixed) or not (fixed + moving).isfinite().all():
            raise ValueError("Expected finite keypoints, at least one of them with a positive confidence.")
        rates, cells = fixed.new_tensor(self.slice.rates), count_cells(guide.shape, self.slice.rates)
        shifts, slack = ((moving - fixed) / rates).T, self.smoothness / confidence
        bins = nearest_values(guide, fixed)[:, None] * (len(self.covariance) - 1)
        places = torch.cat([bins, fixed / rates], 1)
        trend, bending = fill_grid(shifts, places, slack, cells, self.covariance, self.tension)
        if self.follow_motion:
            points = Scattered(places, trend.shape[1:])
            bending = self._refit(shifts - points.slice(trend), places, slack, trend + bending)
        return (trend + bending) * rates.view(-1, *[1] * (trend.ndim - 1))

    def _refit(self, values: Tensor, places: Tensor, slack: Tensor, motion: Tensor) -> Tensor:
        """Fills a second grid around where `motion` takes the keypoints, and reads it where it takes each node."""
        moved = places[:, 1:] + Scattered(places, motion.shape[1:]).slice(motion).T
        low, high = moved.detach().amin(0).floor() - _MARGIN, moved.detach().amax(0).ceil() + _MARGIN
        zoom = min(1.0, 1.2 * max(motion.shape[2:]) / float((high - low).max()))  # bounds the work
        cells = [int(n * zoom) + 2 if old > 1 else 1 for n, old in zip(high - low, motion.shape[2:], strict=True)]
        coordinates = torch.cat([places[:, :1], (moved - low) * zoom], 1)
        grid = torch.add(*fill_grid(values, coordinates, slack * zoom, cells, self.covariance, self.tension))
        matrix = zoom * np.column_stack([np.eye(len(cells)), -low.cpu().numpy()])
        return sample(grid.transpose(0, 1), zoom * motion.transpose(0, 1), matrix).transpose(0, 1)
