"""`register()` with the heart models, from files, scored on each scan's own grid."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

import adawarp_monai as ada
from adawarp_monai.datasets.cases import both_directions, cardiac_cases, load_case
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.resampling import resample
from adawarp_monai.io.fields import read_field
from adawarp_monai.metrics.overlap import dice_by_label
from adawarp_monai.metrics.regularity import folded_share
from adawarp_monai.zoo.model import Model
from tests.benchmarks.harness import data_folder, header, measure, release_memory, row
from tests.benchmarks.peers import demons_from_files

MODELS = ("acdc", "acdc_supervised")


def pairs(split):
    return both_directions(cardiac_cases(str(data_folder() / "acdc"), split))


def score(field, fixed_labels, moving_labels, labels=(1, 2, 3)):
    """Dice and the folded share of the fixed labels, in per cent."""
    field = field if field.grid.matches(fixed_labels.grid) else field.on(fixed_labels.grid)
    dice = dice_by_label(field.warp_labels(moving_labels).array, fixed_labels.array, labels)
    return 100 * np.nanmean(dice), 100 * folded_share(field.jacobian().tensor, fixed_labels.tensor)


def from_itk(field):
    with tempfile.TemporaryDirectory() as folder:
        sitk.WriteImage(field, f"{folder}/field.nii")
        return read_field(Path(folder) / "field.nii")


def contest(contenders, cases):
    """Every contender on every case in turn. Prints a row each; the ratio is the last one's time over its own."""
    rows, memory = {name: [] for name in contenders}, {}
    for name, (method, _) in contenders.items():  # this also warms up
        release_memory()
        memory[name] = measure(partial(method, cases[0]["fixed"], cases[0]["moving"]))[1]
    for case in cases:
        for name, (method, scorer) in contenders.items():
            seconds, _, field = measure(partial(method, case["fixed"], case["moving"]))
            rows[name].append((*scorer(field, case), seconds))
    peer_seconds = np.median(np.array(rows[name])[:, -1])
    for name, values in rows.items():
        (accuracy, folds, *_), seconds = np.mean(values, axis=0), np.median(values, axis=0)[-1]
        row(
            name,
            f"{accuracy:.2f}",
            f"{folds:.3f}",
            f"{seconds:.3f}",
            f"{peer_seconds / seconds:.1f}x",
            f"{memory[name]:.0f}",
        )
    return {name: np.array(values) for name, values in rows.items()}


def contest_header(title, accuracy="Dice"):
    header(title, accuracy, "Folds, %", "Seconds", "Ratio", "Peak MB")


def ours(fixed, moving, **options):
    return ada.register(fixed, moving, progress=False, **options).field


def by_labels(field, case):
    return score(field, ada.read_image(case["fixed_label"]), ada.read_image(case["moving_label"]))


def speed():
    shipped, demons = ada.load_model("acdc"), (demons_from_files, lambda field, case: by_labels(from_itk(field), case))
    exact = Model(shipped.network, shipped.preprocessing, str(shipped.root), "float32")
    models = {"`acdc`": "acdc", "`acdc`, float32": exact, "`acdc_supervised`": "acdc_supervised", "No model": None}
    contest_header("ACDC validation, 30 pairs")
    contest(
        {name: (partial(ours, model=model), by_labels) for name, model in models.items()} | {"Tuned Demons": demons},
        pairs("validation"),
    )


def on_grid(image, grid):
    return Image(resample(image.tensor, image.grid, grid, fill=0)[0, 0].numpy(), grid)


def reordered(image):
    return on_grid(
        image,
        Grid(
            image.grid.shape[::-1],
            image.grid.affine[:, [2, 1, 0, 3]] @ [[-1, 0, 0, image.grid.shape[2] - 1], *np.eye(4)[1:]],
        ),
    )


def in_a_corner(image):
    return on_grid(
        image,
        image.grid.window((20, 25, 0), (image.grid.shape[0] + 200, image.grid.shape[1] + 170, image.grid.shape[2])),
    )


def with_hot_voxels(image):
    array = 37.0 * image.array
    array.flat[np.random.default_rng(0).choice(array.size, 20)] = 100 * array.max()
    return Image(array, image.grid)


def respaced(image, spacing):
    return on_grid(image, image.grid.with_spacing((spacing, spacing, image.grid.spacing[2])))


CHANGES = {
    "Another axis order, flipped": reordered,
    "In a corner of a larger image": in_a_corner,
    "Intensities x 37, and 20 very bright voxels": with_hot_voxels,
    "1.0 mm pixels": partial(respaced, spacing=1.0),
    "2.0 mm pixels": partial(respaced, spacing=2.0),
}


def accuracy():
    def run(model, cases, change=lambda image: image):
        fields = (ours(change(case["fixed"]), change(case["moving"]), model=model) for case in cases)
        return np.mean(
            [
                score(field, case["fixed_label"], case["moving_label"])
                for field, case in zip(fields, cases, strict=True)
            ],
            0,
        )

    testing, validation = ([load_case(case) for case in pairs(split)] for split in ("testing", "validation"))
    header("Through `register()`", *(f"`{model}`" for model in MODELS))
    row("Test Dice; folds, %", *("{:.2f}; {:.3f}".format(*run(model, testing)) for model in MODELS))
    plain = {model: run(model, validation)[0] for model in MODELS}
    row("Validation Dice", *(f"{plain[model]:.2f}" for model in MODELS))
    for name, change in CHANGES.items():
        row(name, *(f"{run(model, validation, change)[0] - plain[model]:+.2f}" for model in MODELS))
    image = validation[0]["fixed"]
    row(
        "An image to itself, largest move in voxels",
        *(f"{torch.max(ours(image, image, model=model).tensor.abs()):g}" for model in MODELS),
    )
