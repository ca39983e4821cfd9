import pytest
import torch
from monai.data import MetaTensor
from monai.engines import SupervisedTrainer
from monai.networks.blocks import Warp

from adawarp_monai import AdaCostNet
from adawarp_monai.networks.inference import count_multiply_adds
from tests.helpers import texture

SMALL = {"channels": 16, "encoder_channels": (16, 16, 16)}
VARIANTS = [
    {"spatial_dims": 2},
    {"spatial_dims": 2, "architecture": "paper", "in_channels": 3},
    {"slice_axis": 2, "num_classes": 4, "refinements": 1},
    {"slice_axis": 1, "architecture": "paper"},
    {"in_channels": 2, "grid": "debg"},
    {"grid": "conv", "slice_axis": 0},
    {"grid": "none"},
]


def lively(**options):
    """A network whose untrained field is large enough to test."""
    network = AdaCostNet(**SMALL | options)
    for decoder in network.decoders:
        decoder.flow.weight.data *= 20
    return network


@pytest.mark.parametrize("options", VARIANTS)
@pytest.mark.parametrize("shape", [(19, 13, 6), (5, 2, 1)])
def test_any_shape_gives_a_field_and_every_weight_a_gradient(options, shape):
    network, dims = lively(**options), options.get("spatial_dims", 3)
    moving, fixed = torch.rand(2, 2, network.in_channels, *shape[:dims])
    field = network(MetaTensor(moving), MetaTensor(fixed))
    assert field.shape == (2, dims, *shape[:dims])
    torch.testing.assert_close(network(torch.cat([moving, fixed], 1)), field)
    torch.testing.assert_close(network(moving[1:], fixed[1:]), field[1:], atol=1e-3, rtol=1e-3)
    estimate = network.both_ways(moving, fixed)
    torch.testing.assert_close(estimate.field, torch.cat([field, network(fixed, moving)]), atol=1e-3, rtol=1e-3)
    sum(part.square().sum() for part in estimate if part is not None).backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_equal_images_give_no_motion():
    image = torch.rand(1, 1, 20, 20, 5)
    assert not lively(slice_axis=2)(image, image).any()


def test_the_slice_axis_only_reorders():
    last, first, pair = lively(slice_axis=2), lively(slice_axis=0), torch.rand(1, 2, 20, 17, 5)
    first.load_state_dict(last.state_dict())
    torch.testing.assert_close(first(pair.movedim(4, 2)).movedim(2, 4)[:, [1, 2, 0]], last(pair))


def test_the_conv_control_costs_what_the_grid_does():
    pair = torch.empty(1, 2, 128, 128, 10)
    bilateral, conv, none = (
        count_multiply_adds(AdaCostNet(slice_axis=2, grid=grid), pair) for grid in ("bilateral", "conv", "none")
    )
    assert conv - none == pytest.approx(bilateral - none, rel=0.2)


def test_it_learns_in_a_plain_monai_loop():
    fixed = torch.from_numpy(texture((32, 32)))[None, None]
    moving, network = fixed.roll(2, 2), AdaCostNet(2, **SMALL)
    batches = [{"image": torch.cat([moving, fixed], 1), "label": fixed}] * 60

    def loss(field, target):
        return (Warp()(moving, field) - target).square().mean()

    SupervisedTrainer("cpu", 1, batches, network, torch.optim.Adam(network.parameters(), 2e-3), loss).run()
    assert network(moving, fixed)[0, :, 6:-6, 6:-6].mean((1, 2)).tolist() == pytest.approx([2, 0], abs=0.3)


def test_mismatched_images_are_named():
    with pytest.raises(ValueError, match=r"\(1, 1, 8, 8, 4\) and \(1, 1, 8, 8, 5\)"):
        AdaCostNet()(torch.rand(1, 1, 8, 8, 4), torch.rand(1, 1, 8, 8, 5))
