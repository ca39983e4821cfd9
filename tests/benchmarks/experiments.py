"""The paper's ablations and sweeps, as short runs of the ACDC bundle."""

from tests.benchmarks.harness import header, row
from tests.benchmarks.short_runs import ShortRuns

RUNS = ShortRuns("acdc", "acdc", "experiments", (128, 128, 10))
ABLATIONS = ("bilateral", "no_grid", "plain_convolutions", "one_bin", "debg", "no_phantoms", "guide_term")
SWEEPS = {  # the override, its default, and the other values
    "range bins": ("network_def#range_bins", 8, (1, 2, 4, 16, 32, 64)),
    "spatial rate": ("network_def#spatial_rate", 4, (1, 2, 8, 16, 32)),
    "smoothness": ("loss#smoothness", 0.003, (0.0003, 0.03, 0.3)),
    "width": ("network_def#channels", 32, (16, 64)),
}


def main():
    ablations = {name: [RUNS.score(name, seed) for seed in (0, 1)] for name in ABLATIONS}
    header("Overlay", "Dice, seeds 0 and 1", "HD95, mm", "G multiply-adds")
    for name, (first, second) in ablations.items():
        row(f"`{name}`", f"{first[0]:.1f}, {second[0]:.1f}", f"{first[1]:.1f}, {second[1]:.1f}", f"{first[3]:.1f}")
    RUNS.sweep(SWEEPS, "bilateral")
