"""The tables and pictures of docs/analyses.md. The pictures go to runs/analyses."""

import torch
from monai.networks.blocks import Convolution

import adawarp_monai as ada
from adawarp_monai.datasets.cases import cardiac_cases
from adawarp_monai.datasets.phantoms import phantom_case
from adawarp_monai.datasets.skin import load_lesion, skin_cases
from adawarp_monai.training.weights import WEIGHTS, load_weights
from adawarp_monai.transforms.photographs import PhotographPreprocessing
from tests.benchmarks import coarse_fields
from tests.benchmarks.coarse_fields import panels, prepared, save, show
from tests.benchmarks.harness import ROOT, data_folder, header, row
from tests.benchmarks.heart_peers import trained_for_the_same_time

INPUTS = 8


def heart_networks():
    voxelmorph = ada.load_model(trained_for_the_same_time()[1]).network
    convolutions = [module for module in voxelmorph.modules() if isinstance(module, Convolution)]
    levels = {f"VoxelMorph, level {level + 1}": (voxelmorph, convolutions[level]) for level in range(3)}
    return levels | {
        "VoxelMorph's field": (voxelmorph, None),
        "Ada-Cost's field": (ada.load_model("acdc").network, None),
    }


def heart_inputs(cases):
    """Eight slices of each pair that has as many, stacked as (moving, fixed)."""
    pairs = [torch.cat(prepared(case)[1::-1], dim=1)[..., :8] for case in cases]
    return torch.cat([pair for pair in pairs if pair.shape[-1] == 8][:INPUTS])


def skin_networks():
    """Each head is trained if there are weights for it, and is otherwise labelled as untrained."""
    heads = {
        "Ada-Swin": ("adawarp", ROOT / "bundles/skin"),
        "Upsampling": ("upsample", ROOT / "runs/skin_upsample"),
        "U-Net": ("unet", ROOT / "runs/skin_unet"),
    }
    torch.manual_seed(0)
    networks = {}
    for name, (decoder, folder) in heads.items():
        network = ada.AdaSwin(decoder).eval().requires_grad_(False)
        if (folder / WEIGHTS).exists():
            networks[name] = load_weights(network, folder), None
        else:
            networks[f"{name}, untrained"] = network, None
    return networks


def skin_inputs(dataset_dir):
    cases = skin_cases(dataset_dir, "validation")[:INPUTS]
    return torch.stack([PhotographPreprocessing()(load_lesion(case)[0]) for case in cases])


def receptive_fields(networks, real, generated, picture):
    """Widths on real inputs, and pictures on generated ones. Maps of stacks are summed through the slices."""
    figure, (panel_row,) = panels(1, len(networks))
    header("Output", "Width of 50%, pixels", "Width of 90%", "Image's width")
    for axes, (name, (network, layer)) in zip(panel_row, networks.items(), strict=True):
        measured, drawn = (
            ada.effective_receptive_field(network, inputs, layer).reshape(*inputs.shape[2:4], -1).sum(2)
            for inputs in (real, generated)
        )
        row(name, *(f"{ada.receptive_width(measured, share):.0f}" for share in (0.5, 0.9)), len(measured))
        show(axes, name, (drawn / drawn.max()).log10().clamp_min(-3), cmap="Greys", vmin=-3, vmax=0)
    figure.colorbar(axes.images[0], ax=axes, label="log10 of gradient / peak")
    save(figure, picture)


def hearts():
    real = heart_inputs(cardiac_cases(str(data_folder() / "acdc"), "validation"))
    generated = heart_inputs(phantom_case(seed, size=128) for seed in range(100, 116))
    receptive_fields(heart_networks(), real, generated, "receptive_fields_heart.png")


def skin():
    receptive_fields(
        skin_networks(), skin_inputs(data_folder() / "skin"), skin_inputs(None), "receptive_fields_skin.png"
    )


def main():
    hearts()
    skin()
    coarse_fields.main()
