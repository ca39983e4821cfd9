"""`register()` with the abdomen and brain models, on scans as they come."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import adawarp_monai as ada
from adawarp_monai.datasets.bodies import body_phantom
from adawarp_monai.datasets.cases import load_case
from adawarp_monai.datasets.learn2reg import Learn2Reg
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.transform import moved
from adawarp_monai.metrics.overlap import dice_by_label
from adawarp_monai.networks.nets.carry import BilateralCarry, Level

FIXED, MOVING = (body_phantom(seed, 40, 5)["image"] for seed in (0, 1))


def dice(case, model=None, **options):
    field = ada.register(case["fixed"], case["moving"], model, progress=False, **options).field
    labels = np.intersect1d(case["fixed_label"].array, case["moving_label"].array)[1:]
    return dice_by_label(field.warp_labels(case["moving_label"]).array, case["fixed_label"].array, labels).mean()


def stored_otherwise(image):
    """Other axes, another direction, and an origin far away."""
    turn, shift = np.eye(4)[:, [2, 0, 1, 3]] * [-1, 1, 1, 1], np.eye(4)
    turn[2, 3], shift[:3, 3] = image.grid.shape[2] - 1, (300, -150, 900)
    array = image.array.transpose(2, 0, 1)[::-1]
    return Image(array, moved(Grid(array.shape, image.grid.affine @ turn), shift))


@pytest.mark.parametrize("refine", [False, True])
def test_full_range_ct_gives_the_field_of_windowed_ct(refine):
    def spread(image, low, high):
        return replace(image, array=np.where(image.array < -120, low, np.where(image.array > 230, high, image.array)))

    windowed, full = (
        ada.register(spread(FIXED, *ends), spread(MOVING, *ends), "abdomen", refine=refine).field.tensor
        for ends in ((-125, 275), (-1000, 1400))
    )
    assert windowed.abs().mean() > 0.1
    torch.testing.assert_close(full, windowed)


def test_each_model_refuses_the_others_modality():
    with pytest.raises(ValueError, match=r"body0.*not CT"):
        ada.register(replace(FIXED, array=FIXED.array + 200), MOVING, "abdomen")
    with pytest.raises(ValueError, match=r"body0.*looks like CT"):
        ada.register(replace(FIXED, array=np.where(FIXED.array < -100, -1000, FIXED.array)), MOVING, "brain")
    with pytest.raises(ValueError, match="has no segmenter"):
        ada.SegmenterFeatures("acdc")


def test_the_bilateral_carry_keeps_a_jump_that_follows_the_guide():
    fine = (torch.arange(16) >= 8).float().expand(1, 1, 16, 16)
    field = torch.cat([fine[..., ::2, ::2], torch.ones(1, 1, 8, 8)], dim=1)
    carried = BilateralCarry()(field, Level(field, field[:, :1]), Level(fine, fine))
    torch.testing.assert_close(carried[:, 1], torch.full((1, 16, 16), 2.0))
    assert (carried[:, :1] - 2 * fine).abs().max() < 0.15  # trilinear interpolation errs by 0.5


@pytest.mark.parametrize("carry", ["trilinear", "bilateral", "attention"])
@pytest.mark.parametrize("layout", [{"spatial_dims": 2}, {"slice_axis": 2}, {}])
def test_every_carry_trains(carry, layout):
    network = ada.AdaCostNet(carry=carry, encoder_channels=(16, 16, 16), **layout)
    pair = torch.rand(1, 2, *(20, 17, 9)[: network.spatial_dims])
    (network(pair) - 1).square().mean().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    assert network.decoders[0].flow.weight.grad.any()


@pytest.mark.parametrize(("model", "data"), [("abdomen", "AbdomenCTCT"), ("brain", "BrainMR")])
def test_real_scans_may_lie_anywhere_in_any_order(real_data, model, data):
    case = load_case(Learn2Reg(real_data / data).pairs("validation")[0])
    elsewhere = case | {key: stored_otherwise(case[key]) for key in ("moving", "moving_label")}
    assert dice(elsewhere, model) > dice(case, model) - 0.02 > dice(case, transform="affine") + 0.1


def test_the_brain_model_ignores_an_inverted_contrast(real_data):
    case = load_case(Learn2Reg(real_data / "BrainMR").pairs("validation")[0])
    values = case["moving"].array.astype(float)
    inverted = replace(case["moving"], array=(1.1 * values.max() - values) * (values > 0.05 * values.max()))
    assert dice(case | {"moving": inverted}, "brain") > dice(case, "brain") - 0.03


def test_the_segmenters_features_beat_mind_in_the_search(real_data):
    case = load_case(Learn2Reg(real_data / "AbdomenCTCT").pairs("validation")[0])
    assert dice(case, features=ada.SegmenterFeatures("abdomen")) > dice(case) + 0.01
