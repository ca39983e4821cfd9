"""`make demo`: trains briefly on generated hearts, registers an unseen pair, and draws the result."""

import subprocess
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from adawarp_monai.datasets.phantoms import phantom_case
from adawarp_monai.metrics.overlap import dice_by_label
from adawarp_monai.registration.pair import register
from adawarp_monai.training.weights import packaged_bundles

_UNSEEN_HEART = 1003
_LABELS = (1, 2, 3)


def run_demo(folder: Path) -> None:
    config = packaged_bundles()["acdc"] / "train.json"
    options = ["--config_file", config, "--output_dir", folder / "model", "--epochs", "3", "--overwrite", "true"]
    print("Training on generated hearts. The first run also compiles the CPU kernels.", flush=True)
    subprocess.run([sys.executable, "-m", "monai.bundle", "run", "training", *map(str, options)], check=True)

    case = phantom_case(_UNSEEN_HEART, size=96)
    result = register(case["fixed"], case["moving"], model=folder / "model")
    truth, warped = case["fixed_label"].array, result.field.warp_labels(case["moving_label"]).array
    before, after = (
        100 * dice_by_label(labels, truth, _LABELS).mean() for labels in (case["moving_label"].array, warped)
    )
    print(f"Dice before {before:.1f}, after {after:.1f}")

    figure, middle = Figure(figsize=(10, 3.7), layout="constrained"), truth.shape[2] // 2
    panels = {
        f"Moving, Dice {before:.1f}": case["moving"],
        f"Warped, Dice {after:.1f}": result.warped,
        "Fixed": case["fixed"],
    }
    for axes, (title, image) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.imshow(np.asarray(image)[..., middle], cmap="gray", vmin=0, vmax=1)
        for label, colour in ((1, "#56B4E9"), (2, "#E69F00")):
            axes.contour(truth[..., middle] == label, [0.5], colors=colour, linewidths=1)
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(folder / "demo.png", dpi=90)
    print(f"Wrote {folder / 'demo.png'}; its contours are the fixed image's labels.")


if __name__ == "__main__":
    run_demo(Path(sys.argv[1]))
