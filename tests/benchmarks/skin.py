"""Ada-Swin against plain upsampling and a U-Net decoder, on the same frozen encoder."""

import csv
import tempfile
from functools import partial
from pathlib import Path

import monai.bundle
import numpy as np
import torch

from adawarp_monai import AdaSwin
from adawarp_monai.networks.inference import autocast, count_multiply_adds
from adawarp_monai.training.skin_step import KeptFeatures, LesionLoss
from tests.benchmarks.harness import DEVICE, ROOT, data_folder, header, race, row, run_process
from tests.benchmarks.networks import infer

BUNDLE = ROOT / "bundles/skin"
DECODERS = ("adawarp", "upsample", "unet")


def scores(bundle, half_turn=True):
    """Dice in percent and HD95 of each validation photograph."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"dataset_dir": str(data_folder() / "skin"), "output_dir": folder, "half_turn": half_turn}
        monai.bundle.run("evaluation", config_file=str(bundle / "evaluate.json"), **options)
        cases = csv.DictReader((Path(folder) / "cases.csv").read_text().splitlines())
        return np.array([[100 * float(case["dice"]), float(case["hd95_pixels"])] for case in cases])


def costs(decoder):
    network, images = AdaSwin(decoder).to(DEVICE), torch.rand(8, 3, 224, 224, device=DEVICE)
    kept, loss = KeptFeatures(network), LesionLoss()
    with autocast(DEVICE):
        features = network.encode(images[:1])
    times = race(
        {
            "whole": partial(infer, network, images[:1], "auto"),
            "head": partial(infer, partial(network.decode, features), images[:1], "auto"),
            "step": lambda: loss(kept(images, list(range(8))), images[:, :1]).backward(),
        }
    )
    whole = count_multiply_adds(network, images[:1])
    return (
        f"{sum(weight.numel() for weight in network.parameters()) / 1e3:.0f}",
        f"{(whole - count_multiply_adds(network.encoder, images[:1])) / 1e6:.0f}",
        f"{whole / 1e9:.2f}",
        *(f"{1e3 * seconds:.1f}" for seconds, _ in times.values()),
    )


def main():
    shipped, rows = np.nanmean(scores(BUNDLE), axis=0), {decoder: costs(decoder) for decoder in DECODERS}
    header("Decoder", "Head, k weights", "Head, M multiply-adds", "In all, G", "Image, ms", "Head, ms", "Step, ms")
    for decoder, cells in rows.items():
        row(decoder, *cells)
    with tempfile.TemporaryDirectory() as folder:
        photographs = data_folder() / "skin/Validation_Input"
        options = ("--config_file", BUNDLE / "inference.json", "--dataset_dir", photographs, "--output_dir", folder)
        seconds, peak = run_process("monai.bundle", "run", "inference", *options)
    header("Shipped weights: Dice", "HD95, pixels", "Inference command on the validation folder, s", "Peak MB")
    row(f"{shipped[0]:.2f}", f"{shipped[1]:.2f}", f"{seconds:.1f}", f"{peak:.0f}")


def training():
    """Trains all three with the bundle's recipe."""
    results = {}
    for decoder in DECODERS:
        with tempfile.TemporaryDirectory() as folder:
            options = ("--config_file", BUNDLE / "train.json", "--dataset_dir", data_folder() / "skin")
            cost = run_process(
                "monai.bundle", "run", "training", *options, "--output_dir", folder, "--network_def#decoder", decoder
            )
            results[decoder] = scores(Path(folder), half_turn=False), *cost
    header("Decoder", "Dice", "HD95, pixels", "Dice less adawarp's", "HD95 less adawarp's", "Minutes", "Peak MB")
    for decoder, (cases, seconds, peak) in results.items():
        gaps = (cases - results["adawarp"][0]).T
        errors = (f"{np.nanmean(gap):+.2f} ± {np.nanstd(gap, ddof=1) / len(gap) ** 0.5:.2f}" for gap in gaps)
        row(decoder, *np.nanmean(cases, axis=0).round(2), *errors, f"{seconds / 60:.1f}", f"{peak:.0f}")
