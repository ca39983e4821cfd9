"""Predicting each keypoint's displacement from its neighbours, to find wrong matches, noise and sliding.

Each prediction is a small spline with the prior of `ops.inpainting`. Lengths are in cells.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from adawarp_monai.ops.inpainting import bin_covariance
from adawarp_monai.ops.scattered import Scattered

_NEIGHBOURS = 24
_MOST_COMPARED = 1500  # keypoints whose predictions choose the settings
_INDEPENDENCES = (0.01, 0.3, 0.9)
_NOISES = (0.2, 1.5, 8.0)
_WRONG = 1.5  # times a suspicious miss
_SUSPICIOUS = (2.0, 3.0, 6.0, 6.0)  # times the usual miss; strict at first, while wrong matches still inflate it


@dataclass(frozen=True)
class Screening:
    """`noise` is each keypoint's variance against a spline's, and `misses` are the errors of the predictions."""

    independence: float
    noise: Tensor
    wrong: Tensor
    misses: Tensor


def screen(
    places: Tensor, shifts: Tensor, levels: Tensor, bins: int, range_sigma: float, sliding: bool | None, voxel: float
) -> Screening:
    """`places` and `shifts` are `(N, ndim)`, and `levels` the guide there. A miss under `voxel` is never suspicious."""
    everyone = _Neighbourhoods(places, shifts, torch.arange(len(places)))
    chosen = torch.randperm(len(places), generator=torch.Generator().manual_seed(0))[:_MOST_COMPARED]
    some = everyone if len(places) == len(chosen) else _Neighbourhoods(places, shifts, chosen)
    shares = Scattered(levels[:, None] * (bins - 1), [bins]).slice(torch.eye(bins).to(places)).T

    def kinship(independence: float) -> tuple[Tensor, Tensor]:
        return shares, bin_covariance(bins, independence, range_sigma)

    noise = torch.full_like(levels, _NOISES[0])
    options = (0.0,) * (sliding is not True) + _INDEPENDENCES * (sliding is not False) if bins > 1 else (0.0,)
    independence = options[0]
    if len(options) > 1:
        independence = options[_clear_winner([some.misses(*kinship(option), noise)[0] for option in options])]
    doubt = torch.zeros_like(noise)
    for suspicious in _SUSPICIOUS:
        misses, variances = everyone.misses(*kinship(independence), noise + doubt)
        variances = variances + noise
        scores = misses / variances.sqrt()
        usual = scores[everyone.members[:, 1:]].median(1).values.clamp_min(scores.median())
        excess = (misses / (suspicious * usual * variances.sqrt()).clamp_min(voxel)) ** 2
        doubt = variances * excess**2
    base = _NOISES[_clear_winner([some.misses(*kinship(independence), base + doubt)[0] for base in _NOISES])]
    return Screening(independence, base + doubt, excess > _WRONG**2, misses)


class _Neighbourhoods:
    """Each of `subjects` with its nearest keypoints. It comes first among its `members`."""

    def __init__(self, places: Tensor, shifts: Tensor, subjects: Tensor) -> None:
        count = min(_NEIGHBOURS + 1, len(places))
        near = KDTree(places.numpy()).query(places[subjects].numpy(), count)[1]
        others = np.argsort(near == subjects.numpy()[:, None], axis=1, kind="stable")[:, :-1]
        self.members = torch.cat([subjects[:, None], torch.from_numpy(np.take_along_axis(near, others, 1))], 1)
        offsets = places[self.members] - places[subjects, None]
        reach = offsets.norm(dim=2).amax(1).clamp_min(1)[:, None, None]
        self.prior = 10 * reach + offsets @ offsets.mT * (3 / reach) - torch.cdist(offsets, offsets)
        self.shifts = shifts[self.members] - shifts[self.members[:, 1:]].median(1, keepdim=True).values

    def misses(self, shares: Tensor, covariance: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """How far each prediction is from the keypoint's own displacement, and the prediction's variance."""
        prior = self.prior
        if covariance.min() < 1:
            prior = prior * (shares[self.members] @ covariance @ shares[self.members].mT)
        system, towards = prior[:, 1:, 1:] + noise[self.members[:, 1:]].diag_embed(), prior[:, 1:, :1]
        weights = torch.linalg.solve(system, towards).mT
        misses = ((weights @ self.shifts[:, 1:])[:, 0] - self.shifts[:, 0]).norm(dim=1)
        return misses, (prior[:, 0, 0] - (weights @ towards)[:, 0, 0]).clamp_min(0)


def _clear_winner(misses: list[Tensor]) -> int:
    """The option that misses least, if it beats the first by two standard errors and by a fiftieth."""
    best = int(torch.stack(misses).mean(1).argmin())
    gain = misses[0] - misses[best]
    return best if gain.mean() > max(2 * gain.std() / len(gain) ** 0.5, 0.02 * misses[0].mean()) else 0
