import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.signal import convolve2d
from torch import nn

import adawarp_monai as ada
from adawarp_monai.datasets.phantoms import phantom_case
from adawarp_monai.metrics.overlap import dice_by_label
from tests.helpers import oblique_affine, texture
from tests.ops.test_bilateral import kernel_weights


def test_the_receptive_field_of_box_filters_is_their_convolution():
    network = nn.Sequential(nn.AvgPool2d(3, 1, 1), nn.ReLU(inplace=True), nn.AvgPool2d(5, 1, 2))
    inputs = 1 + torch.rand(2, 3, 11, 11)
    expected = convolve2d(np.ones((3, 3)), np.ones((5, 5))) / 225
    with torch.no_grad():
        np.testing.assert_allclose(ada.effective_receptive_field(network, inputs), np.pad(expected, 2), atol=1e-7)
    first = ada.effective_receptive_field(network, inputs, network[0], position=(1, 8))
    torch.testing.assert_close(first[:3, 7:10], torch.full((3, 3), 1 / 9))
    assert ada.receptive_width(first, 0.99) == 3
    assert ada.receptive_width(first, 0.4) == 2


def test_a_receptive_field_survives_a_softmax_and_leaves_the_weights_alone():
    network = nn.Sequential(nn.Conv3d(1, 4, 3, padding=1), nn.Softmax(1))
    found = ada.effective_receptive_field(network, torch.rand(3, 1, 5, 5, 5))
    assert (found[1:4, 1:4, 1:4] > 1e-3).all()
    assert float(found[1:4, 1:4, 1:4].sum()) == pytest.approx(1)
    assert network[0].weight.grad is None


def test_a_receptive_field_that_cannot_be_found_says_why():
    inputs = torch.rand(1, 1, 4, 4)
    with pytest.raises(ValueError, match="No finite gradient"):
        ada.effective_receptive_field(torch.Tensor.detach, inputs)
    with pytest.raises(ValueError, match="never called this ReLU"):
        ada.effective_receptive_field(nn.Identity(), inputs, nn.ReLU())
    with pytest.raises(TypeError, match="got tuple"):
        ada.effective_receptive_field(lambda x: (x, x), inputs)


def test_the_spectrum_of_two_waves():
    x, y = torch.meshgrid(torch.arange(32.0), torch.arange(15.0), indexing="ij")
    field = torch.stack([5 + 2 * torch.cos(2 * math.pi * x * 2 / 32), torch.sin(2 * math.pi * y * 3 / 15)])[None]
    expected = torch.zeros(32, 15)
    expected[16, 7], expected[[14, 18], 7], expected[16, [4, 10]] = 25, 1, 0.25
    spectrum = ada.power_spectrum(field)
    torch.testing.assert_close(spectrum / x.numel(), expected)
    assert [27.5 * ada.energy_beyond(spectrum, factor) for factor in (2, 4, 16)] == pytest.approx(
        [0, 0.5, 2.5], abs=1e-5
    )
    assert ada.energy_beyond(ada.power_spectrum(torch.zeros(1, 1, 4, 4, 4, dtype=torch.bool)), 2) == 0


@pytest.mark.parametrize("kind", ["band", "linear", "bilateral", "colour"])
def test_each_fit_is_the_least_squares_one(kind):
    field, guide = torch.randn(1, 2, 13, 13), torch.rand(1, 2, 13, 13)
    if kind == "band":
        waves = torch.cos(math.pi * (torch.arange(13.0)[:, None] + 0.5) * torch.arange(4) / 13)
        found, basis = ada.fit_band_limited(field, 19), torch.kron(waves, waves)
    elif kind == "linear":
        found, basis = ada.fit_trilinear(field, 19), kernel_weights(guide[0, :0], (4, 4), (), "linear")
    else:
        bins = (3,) if kind == "bilateral" else (2, 2)
        guide = guide[:, : len(bins)]
        found = ada.fit_bilateral(field, guide, 19 * math.prod(bins), bins)
        basis = kernel_weights(guide[0], (4, 4), bins, "linear")
    basis, target = basis.reshape(169, -1).double(), field[0].flatten(1).T.double()
    assert found.coefficients == basis.shape[1]
    expected = basis @ torch.linalg.pinv(basis) @ target
    torch.testing.assert_close(found.field[0].flatten(1).T, expected.float(), atol=0.02, rtol=0)


def test_only_a_guide_that_shows_the_interface_holds_a_slide():
    above = torch.from_numpy(np.tri(24, 24, 3, np.float32))[None, None, :, :, None].expand(1, 1, 24, 24, 3)
    field = (2 * above - 1) * torch.arange(1.0, 4)
    fits = [
        ada.fit_bilateral(field, above, 192, 4, slice_axis=2),
        ada.fit_bilateral(field, 0 * above, 192, 4, slice_axis=2),
        ada.fit_trilinear(field, 192, slice_axis=2),
        ada.fit_band_limited(field, 192, slice_axis=2),
    ]
    guided, blind, *smooth = (float((fit.field - field).square().mean().sqrt()) for fit in fits)
    assert [fit.coefficients for fit in fits] == [192] * 4
    assert guided < 0.01
    assert blind > max(smooth) > min(smooth) > 0.3
    with pytest.raises(ValueError, match="too few"):
        ada.fit_bilateral(field, above, 40, 4, slice_axis=2)


def test_the_reference_field_slides_where_two_regions_meet():
    grid, tissue = ada.Grid.of((56, 48), np.eye(3)), texture((70, 48))
    x, y = np.indices(grid.shape[:2])
    images, labels = [], []
    for shift in (0, 3):
        own = x - np.where(y < 24, shift, -shift)
        labels.append(np.where(y < 24, 1, 7) * ((abs(own - 28) < 16) & (abs(y - 23.5) < 16)))
        images.append((0.3 + tissue[own + 7, y]) * (labels[-1] > 0))
    labels[0][:3, :3] = 9  # has no partner
    field = ada.reference_field(*(ada.Image(array[..., None], grid) for array in images + labels)).squeezed()
    np.testing.assert_allclose(field[0, 16:40, 23], 3, atol=0.4)
    np.testing.assert_allclose(field[0, 16:40, 24], -3, atol=0.4)
    with pytest.raises(ValueError, match="share no label"):
        ada.reference_field(*(ada.Image(array[..., None], grid) for array in [*images, labels[0], 2 * labels[1]]))


def test_the_reference_field_matches_a_heart_however_it_is_stored():
    case = phantom_case(101, size=64)
    for key in ("fixed", "moving", "fixed_label", "moving_label"):
        array = case[key].array.transpose(2, 0, 1)
        grid = ada.Grid(array.shape, oblique_affine((10, 1.8, 1.8), (100, 20, 160)))
        case[key] = ada.Image(array, grid)
    field = ada.reference_field(case["fixed"], case["moving"], case["fixed_label"], case["moving_label"])
    assert (
        dice_by_label(field.warp_labels(case["moving_label"]).array, case["fixed_label"].array, [1, 2, 3]).min() > 0.9
    )


def test_the_examples_in_the_docs_run():
    page = (Path(__file__).parents[2] / "docs/analyses.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert names["fit"].coefficients == names["budget"]
