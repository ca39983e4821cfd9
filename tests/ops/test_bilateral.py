import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from monai.data import MetaTensor

from adawarp_monai import BilateralGridFilter, BilateralSlice, BilateralSplat, GaussianGridBlur


def kernel_weights(guide, rates, bins, mode):
    """K(x, i) K(y, j) K(r, k) of Eqs. 3 and 4, for every voxel and node, by loops."""
    spatial = guide.shape[1:]
    nodes = [math.ceil((n - 1) / rate) + 1 for n, rate in zip(spatial, rates, strict=True)] + list(bins)
    weights = np.zeros((*spatial, *nodes))
    for voxel in np.ndindex(*spatial):
        place = [i / rate for i, rate in zip(voxel, rates, strict=True)]
        place += [float(guide[(g, *voxel)]) * (count - 1) for g, count in enumerate(bins)]
        for node in np.ndindex(*nodes):
            gaps = [p - n for p, n in zip(place, node, strict=True)]
            shares = [max(0, 1 - abs(gap)) if mode == "linear" else -0.5 <= gap < 0.5 for gap in gaps]
            weights[voxel + node] = math.prod(shares)
    return torch.from_numpy(weights).float()


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize(
    ("shape", "rates", "bins"),
    [
        ((7, 10), (3, 4), (4,)),
        ((5, 3, 6), (2, 8, 1), (3,)),
        ((1, 4), (4, 4), (1,)),
        ((5, 6), (2, 3), (3, 2)),
        ((4, 3), (3, 2), (2, 4, 3)),
        ((3, 2, 3), (2, 1, 4), (3, 2, 2)),
    ],
)
def test_splat_and_slice_follow_the_equations(shape, rates, bins, mode):
    values, guide = torch.randn(2, 3, *shape), torch.rand(2, len(bins), *shape)
    options = {"spatial_dims": len(shape), "spatial_rate": rates, "range_bins": bins, "mode": mode}
    sums, weights = BilateralSplat(**options).sums_and_weights(values, guide)
    means, grid = BilateralSplat(**options)(values, guide), torch.randn(sums.shape)
    sliced = BilateralSlice(**options)(grid, guide)
    for item in range(2):
        kernel = kernel_weights(guide[item], rates, bins, mode)
        flat = kernel.reshape(math.prod(shape), -1)
        assert sums.shape[2:] == kernel.shape[len(shape) :]
        torch.testing.assert_close(sums[item].flatten(1), values[item].flatten(1) @ flat)
        torch.testing.assert_close(weights[item].flatten(), flat.sum(0))
        expected = (values[item].flatten(1) @ flat / flat.sum(0)).nan_to_num()
        torch.testing.assert_close(means[item].flatten(1), expected, atol=1e-3, rtol=1e-3)
        torch.testing.assert_close(sliced[item].flatten(1), grid[item].flatten(1) @ flat.T)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 12), st.integers(1, 9)), min_size=2, max_size=3), st.integers(1, 9))
def test_splat_and_slice_are_adjoint_and_keep_mass(axes, bins):
    shape, rates = zip(*axes, strict=True)
    values, guide = torch.randn(2, 3, *shape), torch.rand(2, 1, *shape)
    sums, weights = BilateralSplat(len(shape), rates, bins).sums_and_weights(values, guide)
    grid = torch.randn(sums.shape)
    sliced = BilateralSlice(len(shape), rates, bins)(grid, guide)
    assert float((sums * grid).sum()) == pytest.approx(float((values * sliced).sum()), abs=1e-3)
    assert float(weights.sum()) == pytest.approx(guide.numel(), rel=1e-5)


@pytest.mark.parametrize(("shape", "bins"), [((4, 5), (3,)), ((3, 2, 4), (3,)), ((3, 2), (2, 3, 2))])
def test_gradients(shape, bins):
    values = torch.randn(1, 2, *shape, dtype=torch.double, requires_grad=True)
    guide = (0.05 + 0.9 * torch.rand(1, len(bins), *shape, dtype=torch.double)).requires_grad_()
    splat, slicer = BilateralSplat(len(shape), 2, bins), BilateralSlice(len(shape), 2, bins)
    assert torch.autograd.gradcheck(splat, (values, guide))
    assert torch.autograd.gradcheck(slicer, (splat(values, guide).detach().requires_grad_(), guide))


@pytest.mark.parametrize(("level", "dtype"), list(itertools.product([0.0, 1.0], [torch.float32, torch.float64])))
def test_empty_cells_and_extreme_guides_stay_finite(level, dtype):
    values = torch.full((1, 1, 9, 9), 3.0, dtype=dtype, requires_grad=True)
    guide = torch.full((1, 1, 9, 9), level, dtype=dtype, requires_grad=True)
    grid = BilateralSplat(2, 4, 8)(values, guide)
    result = BilateralSlice(2, 4, 8)(grid, guide)
    torch.testing.assert_close(result, values)
    assert all(part.isfinite().all() for part in torch.autograd.grad(grid.sum() + result.sum(), (values, guide)))


def test_a_guide_in_hounsfield_units_is_never_plausible():
    values, guide = torch.rand(1, 1, 8, 8), torch.rand(1, 1, 8, 8) * 1500 - 1000
    with pytest.raises(ValueError, match=r"must lie in \[0, 1\]"):
        BilateralSplat(2)(values, guide)
    assert torch.compile(BilateralSplat(2), backend="eager", fullgraph=True)(values, guide).isnan().any()


def test_slicing_at_a_finer_guide():
    ramp = torch.arange(17.0).view(1, 1, 17, 1).expand(1, 1, 17, 9)
    grid = BilateralSplat(2, 1, 2)(ramp, torch.zeros_like(ramp))
    fine = torch.zeros(1, 1, 34, 18)
    torch.testing.assert_close(BilateralSlice(2, 2, 2)(grid, fine)[0, 0, :, 3], (torch.arange(34) / 2).clamp_max(16))
    with pytest.raises(ValueError, match="multiply the rate"):
        BilateralSlice(2, 1, 2)(grid, fine)


def test_metatensors_give_the_same_values_and_gradients():
    values, guide = torch.rand(2, 3, 7, 6, 5, requires_grad=True), torch.rand(2, 1, 7, 6, 5)
    result = BilateralGridFilter(3, 2, 4)(MetaTensor(values), MetaTensor(guide))
    torch.testing.assert_close(result, BilateralGridFilter(3, 2, 4)(values, guide))
    assert torch.autograd.grad(result.sum(), values)[0].abs().sum() > 0


def test_the_noisy_step_of_figure_2_keeps_its_edge():
    step = torch.where(torch.arange(128) < 64, 0.15, 0.85).view(1, 1, 1, 128)
    noisy = (step + 0.04 * torch.randn(step.shape)).clamp(0, 1)
    assert (BilateralGridFilter(2, 8, 7, mode="nearest")(noisy) - step).abs().max() < 0.04
    assert (BilateralGridFilter(2, 8, 1, mode="nearest")(noisy) - step).abs().max() > 0.25


@pytest.mark.parametrize(("shape", "channels"), [((14, 12), 1), ((14, 12), 2), ((10, 9), 3), ((7, 6, 5), 2)])
def test_a_finer_grid_approaches_the_gaussian_filter_of_equation_5(shape, channels):
    values, guide = torch.randn(1, 2, *shape), torch.rand(1, channels, *shape)
    spatial_sigma, range_sigma = 4.0, 0.25
    voxels = torch.tensor(list(np.ndindex(*shape)))
    positions = torch.cat([voxels / spatial_sigma, guide[0].flatten(1).T / range_sigma], dim=1)
    expected = values[0].flatten(1) @ torch.exp(-0.5 * torch.cdist(positions, positions) ** 2)
    errors = []
    for nodes in (1, 2, 4):  # to a standard deviation
        options = len(shape), spatial_sigma / nodes, [round(nodes / range_sigma) + 1] * channels
        sums = BilateralSplat(*options).sums_and_weights(values, guide)[0]
        result = BilateralSlice(*options)(GaussianGridBlur(len(shape), nodes, nodes)(sums), guide)[0].flatten(1)
        peak = (nodes * math.sqrt(2 * math.pi)) ** positions.shape[1]  # the blur sums to 1, and Eq. 5 peaks at 1
        errors.append(float((result * peak - expected).norm() / expected.norm()))
    assert errors[0] > 2.5 * errors[1] > 2.5**2 * errors[2]
    assert errors[2] < 0.03


def test_a_colour_guide_keeps_an_edge_that_grey_hides():
    left = (torch.arange(32) < 16).float().expand(1, 1, 8, 32)
    colours = torch.cat([left, 1 - left, 0.5 + 0 * left], dim=1)
    assert (BilateralGridFilter(2, 4, (8, 8, 2), range_sigma=(1, 1, 0))(colours) - colours).abs().max() < 0.01
    assert (BilateralGridFilter(2, 4, 8)(colours, colours.mean(1, keepdim=True)) - colours).abs().max() > 0.4


def test_grids_past_the_limits_are_refused():
    with pytest.raises(ValueError, match="limit of 536,870,912 values"):
        BilateralGridFilter(2, 1, (256, 256, 256))(torch.rand(1, 3, 512, 512))
    with pytest.raises(ValueError, match="at most 5 channels"):
        BilateralSplat(2, 8, [2] * 16)(*torch.rand(2, 1, 16, 8, 8))
    with pytest.raises(ValueError, match="one number for each"):
        BilateralGridFilter(2)(torch.rand(1, 3, 8, 8))
