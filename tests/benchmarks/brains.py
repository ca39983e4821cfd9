"""The brain model on contrasts it never saw, on heads with their skulls, and in GeoReg's stress test."""

import csv

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

import adawarp_monai as ada
from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.transform import Transform
from adawarp_monai.ops.fields import integrate_velocity
from adawarp_monai.ops.sampling import resize
from tests.benchmarks.harness import data_folder, header, row
from tests.benchmarks.hearts import ours, score
from tests.benchmarks.scans import added_deformation, validation_pairs

TISSUES = {"T2-like": {"CSF": 1.0, "GM": 0.55, "WM": 0.35}, "FLAIR-like": {"CSF": 0.1, "GM": 0.9, "WM": 0.65}}
STRESSES = {  # degrees, change of scale, and shift as a share of the image
    "Deformation alone": (0, 0, 0),
    "Rotation 11": (11.25, 0, 0),
    "Rotation 22": (22.5, 0, 0),
    "Rotation 45": (45, 0, 0),
    "Scale 10%": (0, 0.1, 0),
    "Scale 25%": (0, 0.25, 0),
    "Shift 10%": (0, 0, 0.1),
    "Shift 25%": (0, 0, 0.25),
    "Rotation 22, scale 10%, shift 25%": (22.5, 0.1, 0.25),
}


def in_contrast(name, image, labels, rng):
    """Made without training's generator, which knows no tissue classes and has no Rician noise."""
    values, numbers = image.array / np.percentile(image.array[labels.array > 0], 99), labels.array.astype(int)
    if name == "T1":
        return image
    if name == "Inverted T1":
        clean = np.clip(1.2 - values, 0, None) * (values > 0.08)
    elif name in TISSUES:
        levels = np.zeros(numbers.max() + 256)
        with (data_folder() / "BrainMR/label_names.csv").open() as stream:
            for line in csv.DictReader(stream):
                levels[int(line["Label Number"])] = TISSUES[name].get(line["Class"], 0.5)
        levels[0] = TISSUES[name]["CSF"]
        clean = ndimage.gaussian_filter(levels[numbers] * (values > 0.08), 0.5)
    else:
        clean = ndimage.gaussian_filter(rng.uniform(0.1, 1, numbers.max() + 1)[numbers] * (numbers > 0), 0.5)
    shading = np.exp(resize(torch.from_numpy(rng.normal(0, 0.1, (1, 1, 3, 3, 3))), values.shape)[0, 0].numpy())
    noisy = np.hypot(clean * shading + rng.normal(0, 0.03, values.shape), rng.normal(0, 0.03, values.shape))
    return Image((1000 * noisy * (clean > 0.01)).astype(np.float32), image.grid)


def contrasts(cases):
    header("Moving image", "`brain`", "No model")
    for name in ("T1", "Inverted T1", *TISSUES, "A random intensity for each label"):
        scores, rng = [], np.random.default_rng(0)
        for case in cases:
            labels = [ada.read_image(case[f"{side}_label"]) for side in ("fixed", "moving")]
            moving = in_contrast(name, ada.read_image(case["moving"]), labels[1], rng)
            shared = np.intersect1d(*(image.array for image in labels))[1:]
            scores.append([score(ours(case["fixed"], moving, model=m), *labels, shared)[0] for m in ("brain", None)])
        row(name, *(f"{mean:.1f}" for mean in np.mean(scores, axis=0)))


def known_motion(grid, degrees, scale, shift, rng):
    """An affine map about the centre after Brownian noise, in which each finer octave has half the amplitude."""
    octaves = [(nodes, 8 / nodes) for nodes in (4, 8, 16)]
    velocity = sum(
        resize(torch.from_numpy(rng.normal(0, size, (1, 3, n, n, n))).float(), grid.shape) for n, size in octaves
    )
    axis, direction = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_rotvec(degrees * axis, degrees=True).as_matrix() * (1 + scale * rng.choice([-1, 1]))
    affine[:3, 3] = grid.centre - affine[:3, :3] @ grid.centre + shift * grid.extent * direction
    return Transform(affine, Field(integrate_velocity(velocity), grid)).field_on(grid)


def stress_test(paths):
    forms = [{"model": model, "initial": initial} for model in ("brain", None) for initial in (None, "none")]
    header("Mean error in the brain, mm", "Start", "`brain`", "Not pre-aligned", "No model", "Not pre-aligned")
    for name, stress in STRESSES.items():
        errors, rng = [], np.random.default_rng(0)
        for moving in map(ada.read_image, paths):
            truth = known_motion(moving.grid, *stress, rng)
            fixed = truth.warp(moving)
            fields = [0, *(ours(fixed, moving, **form).to_lps() for form in forms)]
            errors.append([np.linalg.norm(truth.to_lps() - found, axis=-1)[fixed.array > 0].mean() for found in fields])
        row(name, *(f"{mean:.1f}" for mean in np.mean(errors, axis=0)))


def main():
    cases = validation_pairs("BrainMR")
    contrasts(cases)
    stress_test(sorted({case["fixed"] for case in cases}))
    header("`brain` on a head with its skull", "Mean error, mm")
    added_deformation("brain")
