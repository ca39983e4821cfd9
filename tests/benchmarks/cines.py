"""Tracking: ejection fraction, Dice on whole cines, and strain."""

import nibabel as nib
import numpy as np
import SimpleITK as sitk

import adawarp_monai as ada
from adawarp_monai.datasets.cases import cardiac_cases, load_case
from adawarp_monai.io.cines import read_cine
from adawarp_monai.io.itk_images import itk_geometry
from adawarp_monai.metrics.overlap import dice_by_label
from adawarp_monai.registration.scores import placed
from tests.benchmarks.harness import data_folder, header, row
from tests.benchmarks.hearts import MODELS, from_itk
from tests.benchmarks.peers import demons, protocol_crop
from tests.helpers import beating_ring

NAMES = {"LV": 3, "RV": 1, "myocardium": 2}


def ejection_fraction_errors(model):
    """Each test patient's two phases as a cine, with the labels of end-diastole."""
    errors = []
    for case in map(load_case, cardiac_cases(str(data_folder() / "acdc"), "testing")):
        frames = np.stack([case[side].array for side in ("fixed", "moving")], axis=-1).astype(np.float32)
        cine = nib.Nifti1Image(frames, case["fixed"].grid.affine)
        beat = ada.track(cine, labels=case["fixed_label"], label_names=NAMES, model=model)
        full, empty = ((case[f"{side}_label"].array == 3).sum() for side in ("fixed", "moving"))
        errors.append(beat.function["LV"]["ejection_fraction_percent"] - 100 * (1 - empty / full))
    return f"{np.abs(errors).mean():.1f}; {np.mean(errors):+.1f}"


def lv_dice(labels, truth, value):
    return f"{100 * dice_by_label(labels.array, placed(truth, labels.grid).array, [value])[0]:.1f}"


def whole_cine(model):
    case = next(c for c in cardiac_cases(str(data_folder() / "acdc"), "training") if c["name"] == "patient090")
    diastole, systole = (int(case[side].removesuffix(".nii.gz")[-2:]) for side in ("fixed", "moving"))
    beat = ada.track(
        data_folder() / "acdc/training/patient090/patient090_4d.nii.gz",
        reference=diastole,
        labels=case["fixed_label"],
        model=model,
    )
    return lv_dice(beat.labels[systole - 1], ada.read_image(case["moving_label"]), 3)


def to_simpleitk(image):
    result, (origin, spacing, direction) = (
        sitk.GetImageFromArray(image.array.T.astype(np.float32)),
        itk_geometry(image.grid),
    )
    result.SetOrigin(origin)
    result.SetSpacing(spacing)
    result.SetDirection(direction.ravel().tolist())
    return result


def other_hospital():
    """End-diastole is the third of its three phases, and end-systole the second."""
    folder = data_folder() / "formats"
    outline, truth = (ada.read_image(folder / f"cine_dicom_labels/{phase}_lv.nii.gz") for phase in ("ED", "ES"))
    value, frames = int(outline.array.max()), read_cine(folder / "cine_dicom")
    ours = [ada.track(folder / "cine_dicom", reference=3, labels=outline, model=model).labels[1] for model in MODELS]
    fixed, moving = (to_simpleitk(frames[index]) for index in (1, 2))
    field = from_itk(demons(protocol_crop(fixed, fixed), protocol_crop(moving, fixed))).on(frames[1].grid)
    return [lv_dice(labels, truth, value) for labels in (*ours, field.warp_labels(outline))]


def ring_strain(model):
    cine, labels, truth = beating_ring()
    strain = ada.track(cine, labels=labels, label_names={"LV": 3, "myocardium": 2}, model=model).strain
    return "; ".join(f"{strain[name][-1]:+.3f} (true {value:+.3f})" for name, value in truth.items())


def main():
    header("Tracking", *(f"`{model}`" for model in MODELS), "Tuned Demons")
    row(
        "LV ejection fraction on the test patients: mean absolute error; bias, in points",
        *map(ejection_fraction_errors, MODELS),
        "",
    )
    row("LV Dice at end-systole, `patient090_4d` (a training patient)", *map(whole_cine, MODELS), "")
    row("LV Dice at end-systole, a Sunnybrook cine", *other_hospital())
    row("Radial; circumferential strain, from images of an analytic ring", *map(ring_strain, MODELS), "")
