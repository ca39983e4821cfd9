"""Modules that move features into and out of a bilateral grid. `ops.bilateral` states the geometry."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from adawarp_monai.ops.bilateral import normalise, slice_grid, splat
from adawarp_monai.ops.filtering import gaussian_blur
from adawarp_monai.ops.sampling import Mode
from adawarp_monai.ops.tensors import per_axis, plain, precise


class _OnGrid(nn.Module):
    def __init__(
        self,
        spatial_dims: int,
        spatial_rate: float | Sequence[float] = 8,
        range_bins: int | Sequence[int] = 8,
        mode: Mode = "linear",
    ) -> None:
        super().__init__()
        self.rates = per_axis(spatial_rate, spatial_dims, "spatial_rate")
        self.bins = tuple(range_bins) if isinstance(range_bins, Sequence) else (range_bins,)
        self.mode = mode
        if spatial_dims not in (2, 3) or min(self.rates) <= 0 or min(self.bins) < 1:
            raise ValueError(
                "Expected spatial_dims 2 or 3, a positive spatial_rate and at least one range bin, "
                f"got {spatial_dims}, {spatial_rate} and {range_bins}."
            )
        if mode not in ("linear", "nearest"):
            raise ValueError(f"mode must be 'linear' or 'nearest', got {mode!r}.")

    def extra_repr(self) -> str:
        return f"spatial_rate={self.rates}, range_bins={self.bins}, mode={self.mode!r}"


class BilateralSplat(_OnGrid):
    """Features `(B, C, *spatial)` and a guide `(B, G, *spatial)` in [0, 1] to a grid `(B, C, *cells, *bins)`.

    Args:
        spatial_dims: 2 or 3.
        spatial_rate: voxels to a cell; one number, or one for each axis.
        range_bins: nodes along the guide's range; one number for each guide channel.
        mode: the linear kernel of Eq. 3 or the nearest one of Eq. 2.
    """

    def forward(self, x: Tensor, guide: Tensor) -> Tensor:
        """Each node's weighted mean; zero in empty cells."""
        return normalise(*self.sums_and_weights(x, guide))

    def sums_and_weights(self, x: Tensor, guide: Tensor) -> tuple[Tensor, Tensor]:
        """The raw sums, and the splatted weight `(B, 1, *cells, *bins)`."""
        ones = torch.ones_like(precise(guide[:, :1]))
        return splat(x, guide, self.rates, self.bins, self.mode), splat(ones, guide, self.rates, self.bins, self.mode)


class BilateralSlice(_OnGrid):
    """Reads a grid at each voxel of a guide (Eq. 4). Takes `BilateralSplat`'s arguments.

    `spatial_rate` counts the guide's voxels: for a guide k times finer than the splatted features, multiply it by k.
    """

    def forward(self, grid: Tensor, guide: Tensor) -> Tensor:
        if tuple(grid.shape[2 + len(self.rates) :]) != self.bins:
            raise ValueError(
                f"Expected a grid (B, C, *cells, *bins) with {len(self.rates)} spatial axes and bins {self.bins}, "
                f"got {tuple(grid.shape)}."
            )
        return slice_grid(grid, guide, self.rates, self.mode)


class GaussianGridBlur(nn.Module):
    """A fixed blur of a grid, with widths in cells and in bins: one number, or one for each axis or guide channel."""

    def __init__(
        self,
        spatial_dims: int,
        spatial_sigma: float | Sequence[float] = 1.0,
        range_sigma: float | Sequence[float] = 1.0,
    ) -> None:
        super().__init__()
        self.spatial_sigma, self.range_sigma = per_axis(spatial_sigma, spatial_dims, "spatial_sigma"), range_sigma

    def forward(self, grid: Tensor) -> Tensor:
        range_axes = grid.ndim - 2 - len(self.spatial_sigma)
        return gaussian_blur(grid, self.spatial_sigma + per_axis(self.range_sigma, range_axes, "range_sigma"))


class BilateralGridFilter(nn.Module):
    """The classical edge-preserving filter: splat, Gaussian blur, slice, divide by the weight."""

    def __init__(
        self,
        spatial_dims: int,
        spatial_rate: float | Sequence[float] = 8,
        range_bins: int | Sequence[int] = 8,
        spatial_sigma: float | Sequence[float] = 1.0,
        range_sigma: float | Sequence[float] = 1.0,
        mode: Mode = "linear",
    ) -> None:
        super().__init__()
        self.splat = BilateralSplat(spatial_dims, spatial_rate, range_bins, mode)
        self.blur = GaussianGridBlur(spatial_dims, spatial_sigma, range_sigma)
        self.slice = BilateralSlice(spatial_dims, spatial_rate, range_bins)

    def forward(self, x: Tensor, guide: Tensor | None = None) -> Tensor:
        """Without a guide, `x` guides itself and must lie in [0, 1]."""
        guide = x if guide is None else guide
        sums, weights = self.splat.sums_and_weights(x, guide)
        return normalise(self.slice(self.blur(sums), guide), self.slice(self.blur(weights), guide))


class GuidanceMLP(nn.Module):
    """Each voxel's channels to one guide value in (0, 1).

    It starts as a ramp over [0, 1] of the first channel, so that the bins separate tissues from the first step.
    """

    def __init__(self, in_channels: int = 1, hidden_channels: int = 16) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(in_channels, hidden_channels), nn.Linear(hidden_channels, 1)
        self.ramp = nn.Parameter(torch.tensor([5.0, -2.5]))
        nn.init.normal_(self.output.weight, std=0.1 / math.sqrt(hidden_channels))

    def forward(self, x: Tensor) -> Tensor:
        voxels = plain(x).movedim(1, -1)
        bend = precise(self.output(self.hidden(voxels).relu_()))
        return torch.sigmoid(bend + precise(voxels[..., :1]) * self.ramp[0] + self.ramp[1]).movedim(-1, 1)
