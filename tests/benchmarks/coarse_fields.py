"""The paper's assumption, and its spectra. Tables come from real scans; pictures only from generated ones."""

import json
from collections import defaultdict
from functools import partial

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image as Picture
from scipy.ndimage import gaussian_filter

import adawarp_monai as ada
from adawarp_monai.datasets.cases import cardiac_cases, load_case
from adawarp_monai.datasets.phantoms import SPACING, phantom_case
from adawarp_monai.metrics.overlap import dice_by_label
from tests.benchmarks.harness import ROOT, data_folder, header, row

PICTURES = ROOT / "runs/analyses"
SIDE = 128
FACTORS = 4, 8, 16
KEYS = "fixed", "moving", "fixed_label", "moving_label"


def save(figure, name):
    PICTURES.mkdir(parents=True, exist_ok=True)
    figure.savefig(PICTURES / name, dpi=90, pil_kwargs={"optimize": True})


def panels(rows, columns):
    figure = Figure(figsize=(1.8 * columns + 0.7, 2.05 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, subplot_kw={"xticks": [], "yticks": []})


def show(axes, title, values, **style):
    axes.imshow(values, interpolation="nearest", **style)
    axes.set_title(title, fontsize=10)


def prepared(case, side=SIDE):
    """The fixed and moving images and labels under the ACDC protocol, each `(1, 1, side, side, slices)`."""
    case = ada.load_model("acdc").preprocessing(load_case(case))
    cropped = ada.CropOrPadPaird(spatial_size=(side, side, case["fixed"].shape[-1]))({key: case[key] for key in KEYS})
    return [cropped[key].as_tensor()[None] for key in KEYS]


class Pair:
    """A reference field and its fits. A budget is the spacing, in voxels, of the trilinear field's nodes."""

    def __init__(self, tensors, spacing, bins, slice_axis=None):
        self.fixed, self.moving, self.labels, self.moving_labels = tensors
        self.spacing, self.slice_axis, self.last_label = spacing, slice_axis, int(self.labels.max())
        grid = ada.Grid(tuple(self.fixed.shape[2:]), np.diag([*spacing, 1]))
        self.reference = ada.reference_field(*(ada.Image(tensor[0, 0].numpy(), grid) for tensor in tensors)).tensor
        self.fits = {"Band-limited": ada.fit_band_limited, "Trilinear": ada.fit_trilinear}
        for count in bins:
            self.add_guide("intensity", self.fixed, count)
        self.add_guide("labels", self.labels / self.last_label, self.last_label + 1)

    def add_guide(self, name, guide, bins):
        self.fits[f"Grid, {name}, {bins} bins"] = partial(ada.fit_bilateral, guide=guide, range_bins=bins)

    def fit(self, name, step):
        coefficients = round(self.fixed.numel() / step ** (3 if self.slice_axis is None else 2))
        return self.fits[name](self.reference, coefficients=coefficients, slice_axis=self.slice_axis).field

    def millimetres(self, field):
        return field * torch.tensor(self.spacing).view(3, 1, 1, 1)

    def error(self, field):
        return self.millimetres(field - self.reference).norm(dim=1, keepdim=True)

    def scores(self, field):
        """Root mean square error in the labels and everywhere, and Dice."""
        error, warped = self.error(field).square(), ada.warp(self.moving_labels, field, "nearest")
        shared = np.intersect1d(self.labels, self.moving_labels)[1:]
        dice = dice_by_label(warped.numpy(), self.labels.numpy(), shared).mean()
        return float(error[self.labels > 0].mean().sqrt()), float(error.mean().sqrt()), 100 * dice


class Heart(Pair):
    def __init__(self, case, side=SIDE):
        super().__init__(prepared(case, side), SPACING, (2, 4, 9), slice_axis=2)
        self.predicted = ada.load_model("acdc").network(self.moving, self.fixed)
        learned = ada.load_model("acdc_supervised").network.both_ways(self.moving, self.fixed).guide[1:]
        self.add_guide("learned guide", learned.clamp(0, 1), 4)


def abdomens():
    """Four of the validation pairs: each subject is fixed once."""
    folder, preprocessing = data_folder() / "AbdomenCTCT", ada.Preprocessing((4, 4, 4), window=(-125, 275))
    listed = json.loads((folder / "AbdomenCTCT_dataset.json").read_text())["registration_val"]
    for files in {files["fixed"]: files for files in listed}.values():
        files |= {f"{key}_label": path.replace("images", "labels") for key, path in files.items()}
        case = preprocessing(load_case({key: folder / path for key, path in files.items()}))
        yield Pair([case[key].as_tensor()[None] for key in KEYS], (4, 4, 4), (2, 8))


def by_slice(volume):
    return volume[0].movedim(-1, 0)


def assumption(title, pairs, steps):
    scores = defaultdict(list)
    for pair in pairs:
        for name in pair.fits:
            scores[name].append([pair.scores(pair.fit(name, step)) for step in steps])
    scores = {name: np.array(values) for name, values in scores.items()}  # (pair, budget, score)
    header(title, "Error in the labels, mm", "Error everywhere, mm", "Dice", "Pairs better than trilinear")
    for name, own in scores.items():
        wins = [] if name == "Trilinear" else (own[..., 0] < scores["Trilinear"][..., 0]).sum(0)
        columns = zip([*own.mean(0).T, wins], (".2f", ".2f", ".1f", "d"), strict=True)
        row(name, *(" / ".join(format(value, form) for value in values) for values, form in columns))
    before, after = (np.mean([pair.scores(share * pair.reference)[2] for pair in pairs]) for share in (0, 1))
    print(f"\nDice of {len(pairs)} pairs: {before:.1f} at the start, {after:.1f} with the reference field")


def draw_fits(heart, index):
    names = "Band-limited", "Trilinear", "Grid, intensity, 4 bins", "Grid, labels, 4 bins"
    fields = {"Reference": heart.reference} | {name: heart.fit(name, 6) for name in names}
    figure, (above, below) = panels(2, len(fields))
    show(below[0], "Generated fixed image", heart.fixed[0, 0, ..., index], cmap="gray")
    for column, (name, field) in enumerate(fields.items()):
        show(above[column], name, coloured(heart, field, index))
        if column:
            show(below[column], "Error", heart.error(field)[0, 0, ..., index], cmap="Greys", vmin=0, vmax=6)
    figure.colorbar(below[-1].images[0], ax=below[-1], label="mm")
    save(figure, "coarse_fields.png")


def coloured(heart, field, index):
    return (0.5 + heart.millimetres(field)[0, ..., index].movedim(0, -1) / 24).clamp(0, 1)


def spectra(hearts):
    masks = sorted((data_folder() / "skin/Validation_GroundTruth").glob("*.png"))
    lesions = [torch.tensor(np.array(Picture.open(path).resize((224, 224), 0)) > 0)[None, None] for path in masks]
    lesions.sort(key=torch.sum)
    groups = {
        "Reference field": [by_slice(heart.millimetres(heart.reference)) for heart in hearts],
        "Field of `acdc`": [by_slice(heart.millimetres(heart.predicted)) for heart in hearts],
        "Skin lesions, largest quarter": lesions[-len(lesions) // 4 :],
        "Skin lesions, smallest quarter": lesions[: len(lesions) // 4],
        "Left ventricle": [by_slice(heart.labels == 3) for heart in hearts],
        "Myocardium": [by_slice(heart.labels == 2) for heart in hearts],
    }
    header("Energy lost, %", *(f"{factor}x coarser" for factor in FACTORS))
    for name, items in groups.items():
        lost = [[ada.energy_beyond(ada.power_spectrum(item), factor) for factor in FACTORS] for item in items]
        row(name, *(f"{100 * share:.1f}" for share in np.mean(lost, axis=0)))


def draw_spectra(heart, index):
    side = heart.fixed.shape[2]
    noise = gaussian_filter(np.random.default_rng(0).standard_normal((2, side, side)), (0, 6, 6))
    noise /= noise.std()
    radius = np.hypot(*(np.indices((side, side)) - side / 2)) * (1 + 0.12 * noise[0]) / side
    masks = {"Large mask": radius < 0.33, "Small mask": radius < 0.06, "Vessels": abs(noise[1]) < 0.1}
    fields = {"Reference field": heart.reference, "Ada-Cost's field": heart.predicted}
    items = {
        name: (coloured(heart, field, index), heart.millimetres(field)[..., index]) for name, field in fields.items()
    }
    items |= {name: (mask, torch.from_numpy(mask)[None, None]) for name, mask in masks.items()}
    figure, (above, below) = panels(2, len(items))
    for column, (name, (picture, values)) in enumerate(items.items()):
        spectrum = ada.power_spectrum(values)
        show(above[column], name, picture, cmap="gray")
        show(below[column], "Spectrum", (spectrum / spectrum.sum()).log10().clamp_min(-8), vmin=-8, vmax=-1)
    figure.colorbar(below[-1].images[0], ax=below[-1], label="log10 of the energy's share")
    save(figure, "spectra.png")


@torch.no_grad()
def main():
    phantom = Heart(phantom_case(101, size=72), 72)
    for draw in (draw_fits, draw_spectra):
        draw(phantom, phantom.fixed.shape[-1] // 2 - 1)
    hearts = [Heart(case) for case in cardiac_cases(str(data_folder() / "acdc"), "validation")]
    spectra(hearts)
    assumption("Hearts", hearts, [SIDE / nodes for nodes in (12, 24, 48)])  # 4 and 9 bins divide these exactly
    assumption("Abdomens", list(abdomens()), (8, 4))
