"""Short training runs of a bundle, and plots of their sweeps. Finished runs are kept and not repeated."""

import json
from pathlib import Path

import monai.bundle
import torch
from matplotlib.figure import Figure

import adawarp_monai as ada
from adawarp_monai.networks.inference import count_multiply_adds
from tests.benchmarks.harness import ROOT, data_folder, header, row


class ShortRuns:
    def __init__(self, bundle, data, folder, shape):
        self.bundle, self.data, self.folder, self.shape = ROOT / "bundles" / bundle, data, ROOT / "runs" / folder, shape

    def train(self, name, overlays, **overrides):
        folder = self.folder / name
        if not (folder / "finished").exists():
            configs = [self.bundle / "train.json", *(self.bundle / f"experiments/{name}.json" for name in overlays)]
            monai.bundle.run(
                "training",
                config_file=list(map(str, configs)),
                dataset_dir=str(data_folder() / self.data),
                output_dir=str(folder),
                overwrite=True,
                **overrides,
            )
            (folder / "finished").touch()
        return folder

    def score(self, overlay="short", seed=0, **overrides):
        """Validation Dice, HD95, SDlogJ, and G multiply-adds."""
        name = "_".join([overlay, str(seed), *(f"{key.split('#')[-1]}{value}" for key, value in overrides.items())])
        folder = self.train(name, ["short", overlay], seed=seed, **overrides)
        figures = json.loads((folder / "metadata.json").read_text())["eval_metrics"]
        cost = count_multiply_adds(ada.load_model(folder).network, torch.empty(1, 2, *self.shape)) / 1e9
        return 100 * figures["validation_dice"], figures["validation_hd95_mm"], figures["validation_sdlogj"], cost

    def sweep(self, sweeps, overlay="short"):
        """`sweeps` gives each title its override, the default, and the other values. Prints a table and plots it."""
        scores = {
            title: {
                value: self.score(overlay, **({} if value == default else {key: value}))
                for value in sorted((default, *values))
            }
            for title, (key, default, values) in sweeps.items()
        }
        header("Sweep", "Value: Dice")
        for title, runs in scores.items():
            row(title.capitalize(), "; ".join(f"{value}: {figures[0]:.1f}" for value, figures in runs.items()))
        _plot(scores, self.folder / "sweeps.png", " x ".join(map(str, self.shape)))


def _plot(sweeps, path: Path, size):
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
    by_cost.set(xscale="log", xlabel=f"G multiply-adds, {size}", ylabel="Validation Dice")
    by_roughness.set(xlabel="SDlogJ")
    by_cost.legend()
    figure.savefig(path, dpi=100)
