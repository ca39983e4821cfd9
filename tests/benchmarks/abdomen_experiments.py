"""The three ways to carry a field between levels, and the paper's sweeps, as short runs of the abdomen bundle."""

from tests.benchmarks.harness import header, row
from tests.benchmarks.short_runs import ShortRuns

RUNS = ShortRuns("abdomen", "AbdomenCTCT", "abdomen_experiments", (96, 80, 128))
CARRIES = {"bilateral": {}, **{name: {"network_def#carry": name} for name in ("trilinear", "attention")}}
SWEEPS = {  # the override, its default, and the other values
    "range bins": ("network_def#range_bins", 32, (1, 8)),
    "spatial rate": ("network_def#spatial_rate", 4, (2, 8)),
    "smoothness": ("loss#smoothness", 1, (10, 0.1, 0.01)),
    "width": ("network_def#channels", 32, (16, 64)),
}


def carries():
    scores = {name: RUNS.score(**override) for name, override in CARRIES.items()}
    header("Carry", "Dice", "HD95, mm", "SDlogJ", "G multiply-adds")
    for name, (dice, distance, roughness, cost) in scores.items():
        row(name, f"{dice:.1f}", f"{distance:.1f}", f"{roughness:.3f}", f"{cost:.1f}")


def main():
    carries()
    RUNS.sweep(SWEEPS)
