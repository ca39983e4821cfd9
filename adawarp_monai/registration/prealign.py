"""Rigid and affine pre-alignment: an exhaustive search over shifts, then a descent on the features' mismatch."""

from dataclasses import replace

import numpy as np
import torch
from scipy.fft import next_fast_len
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation
from torch import Tensor

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.transform import moved, voxel_positions
from adawarp_monai.ops.filtering import gaussian_blur
from adawarp_monai.ops.intensity import correlation
from adawarp_monai.ops.sampling import mismatch, shrink
from adawarp_monai.registration.features import dense_axes, mind_features
from adawarp_monai.registration.scan import Scan

_SEARCH_SIDE = 20  # voxels across the smaller scan in the search over shifts
_DESCENT_SIDES = (24, 48)
_EXACT_SIDE = 96
_ROUNDS = 4
_ZOOM = 1.3
_THIN = 1.5  # voxels of spread; an overlap under about five voxels thick shows nothing of stretch across it
_LARGEST_STEP = 0.4  # of one round, as a strain, an angle or a share of the radius
_TRIAL_ANGLE = np.radians(30)
_LEAST_OVERLAP = 0.2  # of the smaller scan


def align(fixed: Scan, moving: Scan, start: np.ndarray | None, rigid: bool, exact: bool = False) -> np.ndarray:
    """The affine from fixed to moving points. Without a `start` one is sought; the headers stand if better.

    `exact` adds rounds at full detail, for when nothing deformable follows.
    """
    if start is not None:
        return _descend(fixed, moving, start, rigid, exact)
    candidates = [np.eye(4), _descend(fixed, moving, _find_start(fixed, moving), rigid, exact)]
    scale = _side(moving.grid) / _side(fixed.grid)
    if fixed.grid.spatial_dims == 2 and not rigid and not 1 / _ZOOM < scale < _ZOOM:
        # A picture's pixel size is often only a print setting, so the two may show the same view.
        zoom = np.diag([scale, scale, 1, 1])
        zoomed = replace(moving, grid=moved(moving.grid, np.linalg.inv(zoom)))
        candidates.append(zoom @ align(fixed, zoomed, None, rigid, exact))
    return max(candidates, key=lambda affine: _agreement(fixed, moving, affine))


def _find_start(fixed: Scan, moving: Scan) -> np.ndarray:
    """The best of every shift, at a few rotations. It ignores the origins, which may be far apart."""
    spacing = min(_side(fixed.grid), _side(moving.grid)) / _SEARCH_SIDE
    fixed, moving = fixed.no_finer_than(spacing / 2), moving.no_finer_than(spacing / 2)
    coarse = fixed.grid.no_finer_than(spacing)
    target = _pooled(fixed, coarse)
    starts: list[tuple[float, np.ndarray]] = []
    for turn in _trial_rotations(fixed.grid):
        affine = np.eye(4)
        affine[:3, :3], affine[:3, 3] = turn, moving.grid.centre - turn @ fixed.grid.centre
        view = _covering(coarse, moved(moving.grid, np.linalg.inv(affine)))
        fine = view.with_spacing(fixed.grid.spacing)
        score, shift = _best_shift(*target, *_pooled(moving.on(fine, affine), view))
        affine[:3, 3] += turn @ (view.to_world(shift) - coarse.to_world(np.zeros(3)))
        starts.append((score * (1 if starts else 1.05), affine))  # headers are usually right about direction
    return max(starts, key=lambda start: start[0])[1]


def _descend(fixed: Scan, moving: Scan, affine: np.ndarray, rigid: bool, exact: bool) -> np.ndarray:
    """Improves `affine`, coarse to fine."""
    side = min(_side(fixed.grid), _side(moving.grid))
    for count, only_rigid in [
        (_DESCENT_SIDES[0], True),
        *[(n, rigid) for n in _DESCENT_SIDES + (_EXACT_SIDE,) * exact],
    ]:
        level = fixed.no_finer_than(side / count / 1.5)
        grid = level.grid.no_finer_than(side / count)
        target, weight = _pooled(level, grid)
        for _ in range(_ROUNDS):  # features do not turn with the image, so a large step calls for fresh ones
            source, seen = _pooled(moving.on(level.grid, affine), grid)
            step = _fit(target, source, weight * seen, grid, only_rigid)
            affine = affine @ step
            corners = _corners(grid)
            if np.abs(corners @ step[:3, :3].T + step[:3, 3] - corners).max() < side / count * (0.2 if exact else 1.5):
                break
    return affine


def _agreement(fixed: Scan, moving: Scan, affine: np.ndarray) -> float:
    """The correlation of coarse features where the scans overlap, discounted where that is little."""
    level = fixed.no_finer_than(min(_side(fixed.grid), _side(moving.grid)) / _DESCENT_SIDES[-1])
    view = moving.on(level.grid, affine)
    weight = level.weight * view.weight
    volumes = [
        float(scan.weight.sum()) * abs(np.linalg.det(placed.affine))
        for scan, placed in ((level, level.grid), (moving, moved(moving.grid, np.linalg.inv(affine))))
    ]
    overlap = float(weight.sum()) * np.prod(level.grid.spacing) / min(volumes)
    ours, theirs = (mind_features(scan.values, level.grid) for scan in (level, view))
    return correlation(ours, theirs, weight) * min(1, overlap) ** 0.5


def _side(grid: Grid) -> float:
    return float(np.exp(np.log(grid.extent[dense_axes(grid)]).mean()))


def _pooled(scan: Scan, grid: Grid) -> tuple[Tensor, Tensor]:
    return shrink(mind_features(scan.values, scan.grid), grid.shape), shrink(scan.weight, grid.shape)


def _trial_rotations(grid: Grid) -> list[np.ndarray]:
    directions = (grid.affine[:3, :3] / grid.spacing).T
    axes = directions if len(dense_axes(grid)) == 3 else directions[[grid.slice_axis]]
    return [
        np.eye(3),
        *(Rotation.from_rotvec(sign * _TRIAL_ANGLE * axis).as_matrix() for axis in axes for sign in (-1, 1)),
    ]


def _corners(grid: Grid) -> np.ndarray:
    return grid.to_world(np.indices((2, 2, 2)).reshape(3, -1).T * grid.shape - 0.5)


def _covering(lattice: Grid, other: Grid) -> Grid:
    """The box of `lattice`'s voxels that holds `other`."""
    indices = lattice.to_indices(_corners(other))
    counts = np.where(np.array(lattice.shape) == 1, 1, np.maximum(1, np.round(np.ptp(indices, axis=0)))).astype(int)
    return lattice.window(indices.mean(0) - (counts - 1) / 2, counts.tolist())


def _best_shift(fixed: Tensor, fixed_weight: Tensor, moving: Tensor, moving_weight: Tensor) -> tuple[float, np.ndarray]:
    """The whole-voxel shift with the best masked correlation, all shifts at once through the FFT."""
    size = [next_fast_len(a + b - 1, real=True) for a, b in zip(fixed.shape[2:], moving.shape[2:], strict=True)]

    def spectra(features: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
        centred = features - features.mean(1, keepdim=True)
        parts = centred * weight, centred.square().sum(1, keepdim=True) * weight, weight
        return tuple(torch.fft.rfftn(part[0].contiguous(), size) for part in parts)

    (a, a_energy, a_weight), (b, b_energy, b_weight) = spectra(fixed, fixed_weight), spectra(moving, moving_weight)
    products = (a, b), (a_energy, b_weight), (a_weight, b_energy), (a_weight, b_weight)
    shared, first, second, overlap = (torch.fft.irfftn((x.conj() * y).sum(0), size) for x, y in products)
    share = overlap / overlap.max()
    scores = (
        shared
        / (first * second).clamp_min(1e-6 * float(first.max() * second.max()) + 1e-12).sqrt()
        * share.clamp_min(0) ** 0.5
    )
    scores = torch.where(share > _LEAST_OVERLAP, scores, -1)
    index = np.array(np.unravel_index(int(scores.argmax()), size))
    return float(scores.max()), np.where(index < np.array(moving.shape[2:]), index, index - size)


def _fit(fixed: Tensor, moving: Tensor, weight: Tensor, grid: Grid, rigid: bool) -> np.ndarray:
    """The world affine near the identity that best matches two feature maps on `grid`."""
    if not weight.any():
        return np.eye(4)
    dense = dense_axes(grid)
    fixed, moving = (gaussian_blur(x, [0.6 * (axis in dense) for axis in range(3)], True) for x in (fixed, moving))
    radius = _side(grid) / 3
    # In these coordinates, centred and in units of the radius, every parameter moves the image about equally.
    to_unit = np.diag([*(grid.spacing / radius), 1.0])
    to_unit[:3, 3] = -grid.spacing / radius * (np.array(grid.shape) - 1) / 2
    to_voxels = np.linalg.inv(to_unit)
    share = (weight / weight.sum()).reshape(-1, 1)
    unit = voxel_positions(to_unit, grid.shape, fixed).reshape(-1, 3)
    moments = torch.cat([unit, torch.ones_like(share)], dim=1) * share
    # Thick slices say too little about stretch between them, and a single slice nothing about leaving its plane.
    free = np.ones((3, 4))
    if len(dense) == 2:
        free[grid.slice_axis, :3] = free[:, grid.slice_axis] = 0
        free[grid.slice_axis, 3] = grid.shape[grid.slice_axis] > 1

    places = voxel_positions(np.eye(4), grid.shape, fixed).reshape(-1, 3)
    variances, directions = np.linalg.eigh(
        torch.cov(places.T, correction=0, aweights=share[:, 0]).double().cpu().numpy()
    )
    across = np.linalg.qr(to_voxels[:3, :3] @ directions[:, variances < _THIN**2]).Q
    along = torch.from_numpy(np.eye(3) - across @ across.T)

    def matrix_of(parameters: Tensor) -> Tensor:
        change = _LARGEST_STEP * torch.tanh(parameters.view(3, 4) / 12) * torch.from_numpy(free)
        linear = change[:, :3] - change[:, :3].T if rigid else change[:, :3] @ along
        return torch.cat([torch.linalg.matrix_exp(linear), change[:, 3:]], dim=1)

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.enable_grad():
            parameters = torch.tensor(values, requires_grad=True)
            matrix = matrix_of(parameters)
        errors, slopes = mismatch(fixed, moving, None, to_voxels[:3] @ _square(matrix) @ to_unit)
        by_matrix = torch.from_numpy(to_voxels[:3, :3]) @ (slopes[0].flatten(1) @ moments).double().cpu()
        return float(errors.flatten() @ share[:, 0]), torch.autograd.grad(matrix, parameters, by_matrix)[0].numpy()

    scale = max(cost(np.zeros(12))[0], 1e-6) / 10
    # Not L-BFGS-B, which wakes OpenBLAS's threads; they then spin on the cores that torch needs.
    best = minimize(
        lambda values: tuple(part / scale for part in cost(values)),
        np.zeros(12),
        jac=True,
        method="BFGS",
        options={"maxiter": 15, "xrtol": 0.02},
    )
    return grid.affine @ to_voxels @ _square(matrix_of(torch.from_numpy(best.x))) @ to_unit @ np.linalg.inv(grid.affine)


def _square(matrix: Tensor) -> np.ndarray:
    return np.vstack([matrix.detach().numpy(), [0, 0, 0, 1]])
