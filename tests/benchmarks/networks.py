"""The shipped network against MONAI's VoxelMorph, and how its cost grows with the image."""

import json
from functools import partial

import numpy as np
import torch
from monai.bundle import ConfigParser
from monai.losses import DiceLoss, DiffusionLoss
from monai.networks.blocks import Warp

import adawarp_monai as ada
from adawarp_monai.datasets.bodies import body_phantom
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.networks.inference import autocast
from adawarp_monai.training.objective import BothWays, prepare_sample
from adawarp_monai.training.optimizer import ConvMuon
from adawarp_monai.training.samples import collate_stacks
from adawarp_monai.zoo.model import Model
from tests.benchmarks.harness import DEVICE, ROOT, header, measure, race, release_memory, row, versus, versus_header
from tests.benchmarks.peers import VoxelMorphNetwork


def infer(network, pair, precision):
    with torch.no_grad(), autocast(DEVICE, precision):
        return network(pair)


def voxelmorph_forms():
    forms = {"": torch.contiguous_format, "(channels-last)": torch.channels_last_3d}
    return {name: VoxelMorphNetwork(fastest=True).to(DEVICE, memory_format=layout) for name, layout in forms.items()}


def training_steps(precision):
    """Both take one pair in both directions, with an image, a smoothness and a Dice term."""
    images, masks = torch.rand(1, 2, 80, 80, 8, device=DEVICE), torch.rand(1, 2, 3, 80, 80, 8, device=DEVICE)
    sample = {"target": images, "mask": masks, "labelled": torch.tensor([True], device=DEVICE)}
    config = ConfigParser(ConfigParser.load_config_file(ROOT / "bundles/acdc/train.json"))
    network, loss = config.get_parsed_content("network_def").to(DEVICE), config.get_parsed_content("loss")

    def step(optimizer, objective):
        optimizer.zero_grad()
        objective().backward()
        optimizer.step()

    def peer_loss(peer):
        pairs = torch.cat([images, images.flip(1)])
        with autocast(DEVICE, precision):
            warped, field = peer.model(pairs[:, :1], pairs[:, 1:])
        overlap = DiceLoss()(Warp()(masks[0], field.float()), masks[0].flip(0))
        return torch.nn.functional.mse_loss(warped.float(), pairs[:, 1:]) + DiffusionLoss()(field.float()) + overlap

    ours = partial(
        step, ConvMuon(network.parameters(), 1e-4), lambda: loss(BothWays(network, precision)(images), sample)
    )
    return {"": ours}, {
        name: partial(step, torch.optim.Adam(peer.parameters(), 1e-4), partial(peer_loss, peer))
        for name, peer in voxelmorph_forms().items()
    }


def whole_volume(shape, train):
    """One pass of the efficient network without thick slices."""
    network, pair = ada.AdaCostNet().to(DEVICE), torch.rand(1, 2, *shape, device=DEVICE)
    if not train:
        return infer(network, pair, "float32")
    field = network(pair)
    (ada.LocalNCCLoss()(ada.warp(pair[:, :1], field), pair[:, 1:]) + ada.GradientSmoothnessLoss()(field)).backward()
    return torch.optim.Adam(network.parameters()).step()


def main():
    versus_header()
    shipped = ada.load_model("acdc")
    for precision in ("bfloat16", "float32"):
        model = Model(shipped.network, shipped.preprocessing, str(shipped.root), precision)
        for slices in (8, 10):  # VoxelMorph needs no padding at 8; 10 is a typical stack
            pair = torch.rand(1, 2, 128, 128, slices, device=DEVICE)
            peers = {name: partial(infer, peer, pair, precision) for name, peer in voxelmorph_forms().items()}
            versus(
                f"Network, 128x128x{slices}, {precision}",
                {"": partial(model.predict, pair, Grid(tuple(pair.shape[2:]), np.eye(4)))},
                "VoxelMorph",
                peers,
                9,
            )
        ours, peers = training_steps(precision)
        versus(f"Training step, {precision}", ours, "VoxelMorph", peers)


def scaling():
    header("Efficient network, float32", "Voxels, M", "Seconds", "Peak MB")
    for train in (False, True):
        for shape in ((96, 64, 128), (192, 160, 256)):
            seconds, peak = race({"": partial(whole_volume, shape, train)}, 2)[""]
            work = f"{'Training step' if train else 'Inference'}, {'x'.join(map(str, shape))}"
            row(work, f"{torch.Size(shape).numel() / 1e6:.2f}", f"{seconds:.2f}", f"{peak:.0f}")


def step_memory():
    """A whole step of each bundle as shipped: sample, both directions, every loss term, backward and update."""
    header("Training step, 160x180x160", "Peak MB above the start")
    subjects = [body_phantom(seed, 160) for seed in (0, 1)]
    case = {
        side: (body["image"].tensor[0] + 125) / 400 for side, body in zip(("fixed", "moving"), subjects, strict=True)
    }
    case |= {f"{side}_label": body["label"].tensor[0] for side, body in zip(("fixed", "moving"), subjects, strict=True)}
    for name in ("abdomen", "brain"):
        parser = ConfigParser(json.loads((ROOT / f"bundles/{name}/train.json").read_text()))
        parser["samples#augmentation#crop_size"] = [160, 180, 160]
        parts = map(parser.get_parsed_content, ("network", "loss", "optimizer", "samples#augmentation"))
        release_memory()
        peak = measure(partial(bundle_step, *parts, case))[1]
        row(f"`{name}`", f"{peak:.0f}")


def bundle_step(network, loss, optimizer, augmentation, case):
    images, sample = prepare_sample(collate_stacks([augmentation(case, np.random.default_rng(0))]), DEVICE)
    optimizer.zero_grad()
    loss(BothWays(network)(images), sample).backward()
    optimizer.step()
