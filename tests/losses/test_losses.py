import numpy as np
import pytest
import torch

from adawarp_monai import FoldingLoss, GradientSmoothnessLoss, GuideLoss, LocalNCCLoss, warp
from tests.helpers import texture


def ct_like(seed):
    """Tissue in flat air, in Hounsfield units."""
    image = np.full((24, 24, 24), -1000, np.float32)
    image[5:19, 5:19, 5:19] = 600 * texture((14, 14, 14), seed, 1) - 200
    return torch.from_numpy(image)[None, None]


def test_ncc_is_one_minus_the_squared_correlation_of_each_window():
    a, b = torch.rand(2, 1, 1, 9, 8)
    losses = LocalNCCLoss(2, (5, 3), reduction="none")(a, b)[0, 0]
    for i, j in np.ndindex(9, 8):
        window = (0, 0, slice(max(i - 2, 0), i + 3), slice(max(j - 1, 0), j + 2))
        assert losses[i, j] == pytest.approx(
            1 - np.corrcoef(a[window].flatten(), b[window].flatten())[0, 1] ** 2, abs=1e-4
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("pred", [ct_like(0), ct_like(1), torch.zeros(1, 1, 24, 24, 24)])
def test_ncc_is_bounded_on_flat_regions_and_raw_hu(dtype, pred):
    pred = pred.to(dtype, copy=True).requires_grad_()
    losses = LocalNCCLoss(reduction="none")(pred, ct_like(0).to(dtype))
    losses.mean().backward()
    assert losses.min() >= 0 and losses.max() <= 1
    assert pred.grad.isfinite().all()


def test_identical_images_score_best_even_when_empty():
    for image in (ct_like(0), torch.zeros(1, 1, 8, 8, 8)):
        assert LocalNCCLoss()(image, image) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("moving", [ct_like(1), -ct_like(0), ct_like(1).roll(9, 3)])
def test_pushing_tissue_out_of_view_never_pays(moving):
    away = warp(moving, torch.full((1, 3, 24, 24, 24), 30.0), padding_mode="zeros")
    loss = LocalNCCLoss(reduction="none")
    assert (loss(away, ct_like(0)) >= loss(moving, ct_like(0))).all()


def test_ncc_gradient():
    pred, target = torch.rand(2, 1, 1, 6, 7, dtype=torch.double)
    assert torch.autograd.gradcheck(LocalNCCLoss(2, 3), (pred.requires_grad_(), target.requires_grad_()))


def test_smoothness_sees_a_checkerboard_and_ignores_a_shift():
    board = torch.from_numpy(np.indices((6, 6)).sum(0) % 2).float().expand(1, 2, 6, 6)
    assert GradientSmoothnessLoss()(board) == 1
    assert GradientSmoothnessLoss((1, 0))(board) == 0.5
    assert GradientSmoothnessLoss()(torch.full((1, 3, 4, 4, 1), 7.0)) == 0


def test_folding_is_charged_by_its_depth():
    mirror = torch.zeros(1, 2, 5, 5)
    assert FoldingLoss()(mirror) == 0
    mirror[0, 0] = -2 * torch.arange(5.0)[:, None]
    assert FoldingLoss(0.1)(mirror) == pytest.approx(1.1)


def test_the_guide_term_vanishes_under_the_true_field():
    fixed, field = torch.zeros(1, 1, 8, 8), torch.zeros(1, 2, 8, 8)
    fixed[..., 2:4, 3:5] = 1
    assert GuideLoss()(fixed.roll(2, 2), fixed, field) == 8 / 64
    field[:, 0] = 2
    assert GuideLoss()(fixed.roll(2, 2), fixed, field) == 0
