"""Single operators against MONAI's and torch-interpol's. Each side runs in its better memory layout."""

from functools import partial

import interpol
import torch
from monai.losses import LocalNormalizedCrossCorrelationLoss
from monai.metrics import compute_dice, compute_hausdorff_distance
from monai.networks import one_hot
from monai.networks.blocks import DVF2DDF, Warp

import adawarp_monai as ada
from adawarp_monai.datasets.phantoms import SPACING, phantom_case
from adawarp_monai.ops.bilateral import slice_grid, splat
from adawarp_monai.ops.tensors import channels_last
from tests.benchmarks.harness import DEVICE, versus, versus_header
from tests.helpers import smooth_field

VOLUME = (96, 80, 128)


def layouts(function, *inputs, backward=False):
    def call(*tensors):
        result = function(*tensors)
        if backward:
            torch.autograd.grad(result, tensors, result.detach())

    return {
        name: partial(call, *(arrange(tensor.to(DEVICE)).detach().requires_grad_(backward) for tensor in inputs))
        for name, arrange in (("", torch.Tensor.contiguous), ("(channels-last)", channels_last))
    }


def bilateral(shape):
    values, guide, rates = torch.rand(1, 16, *shape), torch.rand(1, 1, *shape), (8, 8, 8)
    grid = splat(values, guide, rates, [8])
    lattice = torch.stack(torch.meshgrid(*[torch.arange(n) / 8 for n in shape], indexing="ij"), -1)[None].to(DEVICE)

    def places(guide):  # torch-interpol needs a fourth axis of size 1, or it sums the channels
        return torch.cat([lattice, 7 * guide.movedim(1, -1)], -1).unsqueeze(-2)

    operations = {
        "Splat": (
            values,
            lambda x, g: splat(x, g, rates, [8]),
            lambda x, g: interpol.grid_push(x.unsqueeze(-1), places(g), grid.shape[2:], extrapolate=True),
        ),
        "Slice": (
            grid,
            lambda x, g: slice_grid(x, g, rates),
            lambda x, g: interpol.grid_pull(x, places(g), extrapolate=True).squeeze(-1),
        ),
    }
    for name, (source, ours, peer) in operations.items():
        torch.testing.assert_close(
            *(op(source.to(DEVICE), guide.to(DEVICE)) for op in (ours, peer)), rtol=1e-3, atol=1e-3
        )
        for backward in (False, True):
            forms = (layouts(op, source, guide, backward=backward) for op in (ours, peer))
            versus(
                f"{name} {'x'.join(map(str, shape))}{', with backward' * backward}",
                next(forms),
                "torch-interpol",
                next(forms),
                3,
            )


def main():
    versus_header()
    bilateral((64, 64, 64))
    for shape, counts in ((VOLUME, (1, 16)), ((37, 51, 29), (5,))):
        field = smooth_field(shape, 4)
        for channels in counts:
            image = torch.rand(1, channels, *shape)
            versus(
                f"Warp {channels} x {'x'.join(map(str, shape))}",
                layouts(ada.warp, image, field),
                "MONAI",
                layouts(Warp(), image, field),
            )
    field = smooth_field(VOLUME, 4)
    versus(
        "Seven squarings",
        layouts(ada.integrate_velocity, field),
        "MONAI",
        layouts(DVF2DDF(7, padding_mode="border"), field),
        3,
    )
    pred, target = torch.rand(2, 1, 1, *VOLUME, device=DEVICE)
    losses = ada.LocalNCCLoss(3, 9), LocalNormalizedCrossCorrelationLoss(3, 9).to(DEVICE)
    ours, peer = (layouts(lambda image, loss=loss: loss(image, target), pred, backward=True) for loss in losses)
    versus("Local NCC, with backward", ours, "MONAI", peer, 3)

    case = phantom_case(0, size=128)
    maps = [
        torch.nn.functional.pad(case[key].tensor, (0, 16 - case[key].grid.shape[2]))
        for key in ("moving_label", "fixed_label")
    ]
    hot = [one_hot(labels, 4) for labels in maps]
    ours = {"": lambda: (ada.LabelDiceMetric([1, 2, 3])(*maps), ada.HD95Metric([1, 2, 3], SPACING)(*maps))}
    peer = {
        "": lambda: (
            compute_dice(*hot, include_background=False),
            compute_hausdorff_distance(*hot, percentile=95, spacing=SPACING),
        )
    }
    torch.testing.assert_close(ours[""](), peer[""](), atol=1e-3, rtol=0)
    versus("Dice and HD95 of a heart", ours, "MONAI", peer, 9)
