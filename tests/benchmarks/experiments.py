"""The paper's ablations and sweeps, as short runs of the ACDC bundle. Finished runs are kept and not repeated."""

import json
from pathlib import Path

import monai.bundle
import torch
from matplotlib.figure import Figure

import adawarp_monai as ada
from adawarp_monai.networks.inference import count_multiply_adds
from tests.benchmarks.harness import ROOT, data_folder, header, row

BUNDLE, RUNS = ROOT / "bundles/acdc", ROOT / "runs/experiments"
ABLATIONS = ("bilateral", "no_grid", "plain_convolutions", "one_bin", "debg", "no_phantoms", "guide_term")
SWEEPS = {  # the override, its default, and the other values
    "range bins": ("network_def#range_bins", 8, (1, 2, 4, 16, 32, 64)),
    "spatial rate": ("network_def#spatial_rate", 4, (1, 2, 8, 16, 32)),
    "smoothness": ("loss#smoothness", 0.003, (0.0003, 0.03, 0.3)),
    "width": ("network_def#channels", 32, (16, 64)),
}


def train(name, overlays, **overrides):
    folder = RUNS / name
    if not (folder / "finished").exists():
        configs = [str(BUNDLE / "train.json"), *(str(BUNDLE / f"experiments/{overlay}.json") for overlay in overlays)]
        monai.bundle.run(
            "training",
            config_file=configs,
            dataset_dir=str(data_folder() / "acdc"),
            output_dir=str(folder),
            overwrite=True,
            **overrides,
        )
        (folder / "finished").touch()
    return folder


def short_run(overlay="bilateral", seed=0, **overrides):
    """Validation Dice, HD95, SDlogJ, and G multiply-adds for ten slices."""
    name = "_".join([overlay, str(seed), *(f"{key.split('#')[-1]}{value}" for key, value in overrides.items())])
    folder = train(name, ["short", overlay], seed=seed, **overrides)
    figures = json.loads((folder / "metadata.json").read_text())["eval_metrics"]
    cost = count_multiply_adds(ada.load_model(folder).network, torch.empty(1, 2, 128, 128, 10)) / 1e9
    return 100 * figures["validation_dice"], figures["validation_hd95_mm"], figures["validation_sdlogj"], cost


def main():
    ablations = {name: [short_run(name, seed) for seed in (0, 1)] for name in ABLATIONS}
    sweeps = {
        title: {value: short_run(**({} if value == default else {key: value})) for value in sorted((default, *values))}
        for title, (key, default, values) in SWEEPS.items()
    }
    header("Overlay", "Dice, seeds 0 and 1", "HD95, mm", "G multiply-adds")
    for name, (first, second) in ablations.items():
        row(f"`{name}`", f"{first[0]:.1f}, {second[0]:.1f}", f"{first[1]:.1f}, {second[1]:.1f}", f"{first[3]:.1f}")
    header("Sweep", "Value: Dice")
    for title, runs in sweeps.items():
        row(title.capitalize(), "; ".join(f"{value}: {figures[0]:.1f}" for value, figures in runs.items()))
    plot(sweeps, RUNS / "sweeps.png")


def plot(sweeps, path: Path):
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    by_cost, by_roughness = figure.subplots(1, 2, sharey=True)
    for (title, runs), marker, colour in zip(
        sweeps.items(), "os^D", ("#0072B2", "#E69F00", "#009E73", "#CC79A7"), strict=True
    ):
        for axes, column in ((by_cost, 3), (by_roughness, 2)):
            axes.plot(
                [run[column] for run in runs.values()],
                [run[0] for run in runs.values()],
                marker=marker,
                color=colour,
                linewidth=0.8,
                label=title,
            )
            for value, run in runs.items():
                if (title == "smoothness") == (axes is by_roughness):
                    axes.annotate(
                        str(value), (run[column], run[0]), (3, 4), textcoords="offset points", fontsize=8, color=colour
                    )
    by_cost.set(xscale="log", xlabel="G multiply-adds, 128 x 128 x 10", ylabel="Validation Dice")
    by_roughness.set(xlabel="SDlogJ")
    by_cost.legend()
    figure.savefig(path, dpi=100)
