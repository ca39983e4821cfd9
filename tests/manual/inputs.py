"""Small generated files, under the names that the manual's examples take for granted."""

import functools
import json
import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import adawarp_monai as ada
from adawarp_monai.datasets.bodies import body_phantom
from adawarp_monai.datasets.lung_phantoms import lung_phantom
from adawarp_monai.datasets.phantoms import phantom_case
from adawarp_monai.datasets.skin import generated_lesion
from adawarp_monai.io.images import write_image
from adawarp_monai.networks.nets.swin import SWIN_TINY
from tests.helpers import save_nifti, smooth_field
from tests.io.samples import write_dose, write_series, write_structures
from tests.manual import shell
from tests.manual.pages import ROOT

SIDES = ("fixed", "moving")
GRID = ada.Grid((40,) * 3, np.array([[4, 0, 0, -78], [0, 4, 0, -78], [0, 0, 4, -78], [0, 0, 0, 1.0]]))
VOXELS = np.random.default_rng(0).integers(8, 24, (30, 3))
heart = functools.cache(lambda seed=0: phantom_case(seed, size=64))
lungs = functools.cache(lambda seed=0: lung_phantom(seed, size=32, spacing=5))


@functools.cache
def body(seed=0, part="image"):
    """About the origin. It is within the scope of both `abdomen` and `brain`."""
    return ada.Image(body_phantom(seed, size=40)[part].array, GRID)


def save(path, content):
    """An image in any format, or an array of points."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        np.savetxt(path, content, delimiter=",")
    elif path.suffix == ".gz":
        write_image(path, content)
    else:
        write_image(nifti := path.with_suffix(".nii"), content)
        sitk.WriteImage(sitk.ReadImage(nifti), path)
        nifti.unlink()


def saving(make):
    return lambda path: save(path, make())


def elastix_points(path, ras):
    np.savetxt(path, ras * [-1, -1, 1], header=f"point\n{len(ras)}", comments="")


def field(path):
    path.parent.mkdir(exist_ok=True)
    ada.write_field(path, ada.Field(smooth_field(GRID.shape, 1.0), GRID))


def cine(path):
    relaxed, contracted = (heart()[side].array[..., None] for side in SIDES)
    frames = relaxed + (contracted - relaxed) * np.sin(np.linspace(0, 3, 12, dtype=np.float32))
    save_nifti(path, frames, heart()["fixed"].grid.affine)


def planning(path):
    write_dose(write_series(path) / "RD.dcm")
    write_structures(path / "RS.dcm", {"target": [(6, z) for z in (2, 4, 6)]})


def pair_list(path):
    for seed in range(4):
        save(Path(f"bodies/{seed}.nii.gz"), body(seed))
    rows = (f"p{n},bodies/{2 * n}.nii.gz,bodies/{2 * n + 1}.nii.gz\n" for n in range(2))
    path.write_text("subject,fixed,moving\n" + "".join(rows))


def patient(folder, seed=0):
    for frame, side in enumerate(SIDES, start=1):
        save(folder / f"{folder.name}_frame0{frame}.nii.gz", heart(seed)[side])
        save(folder / f"{folder.name}_frame0{frame}_gt.nii.gz", heart(seed)[f"{side}_label"])
    (folder / "Info.cfg").write_text("ED: 1\nES: 2\n")


def acdc(path):
    for number in range(1, 102):
        patient(path / ("training" if number <= 100 else "testing") / f"patient{number:03d}", number % 2)


def learn2reg(root, cases, paired):
    """Each case has two scans. The last case is for validation."""
    scans = []
    for number, case in enumerate(cases):
        for place, side in enumerate(SIDES):
            stem = f"{root.name}_000{number}_000{place}" if paired else f"{root.name}_000{2 * number + place}_0000"
            scans.append(
                {"image": f"./imagesTr/{stem}.nii.gz", "label": f"./{'masks' if paired else 'labels'}Tr/{stem}.nii.gz"}
            )
            save(root / scans[-1]["image"], case[side])
            save(root / scans[-1]["label"], case[f"{side}_label"])
            if paired:
                save(root / f"keypointsTr/{stem}.csv", case[side].grid.to_indices(case["keypoints"][place]))
    pairs = [{"fixed": a["image"], "moving": b["image"]} for a, b in zip(scans[::2], scans[1::2], strict=True)]
    lists = {"training": scans, "training_paired_images": pairs * paired, "registration_val": pairs[-1:]}
    (root / f"{root.name}_dataset.json").write_text(json.dumps(lists))


def subjects(root):
    parts = {"": "image", "_label": "label"}
    cases = [
        {side + end: body(2 * n + place, part) for place, side in enumerate(SIDES) for end, part in parts.items()}
        for n in range(2)
    ]
    learn2reg(root, cases, paired=False)


def lesions(folder, part="image", ending=".jpg"):
    folder.mkdir(parents=True)
    for seed in range(2):
        generated_lesion(seed)[part].save(folder / f"ISIC_{seed}{ending}")


def isic(root):
    for split in ("Training", "Validation"):
        lesions(root / f"ISIC2018_Task1-2_{split}_Input")
        lesions(root / f"ISIC2018_Task1_{split}_GroundTruth", "label", "_segmentation.png")


def swin(path):
    """A folder with the Hub's name stands in for the download: as wide as the real encoder, but shallow and random."""
    from transformers import SwinConfig, SwinModel

    SwinModel(SwinConfig(depths=[1] * 4)).save_pretrained(path)


INPUTS = {
    "bundles": lambda path: path.symlink_to(ROOT / "bundles"),
    "fixed.nii.gz ct_a.nii.gz t1_a.nii.gz t1.nrrd scan.nrrd": saving(body),
    "moving.nii.gz ct_b.nii.gz t1_b.nii.gz followup.nii.gz t2.nrrd pet.nii.gz": saving(lambda: body(1)),
    "moving_labels.nii.gz organs.nii.gz": saving(lambda: body(1, "label")),
    "fixed_labels.nii.gz": saving(lambda: body(0, "label")),
    "fixed_points.csv fixed_marks.csv marks.csv f.csv exhale.csv": saving(lambda: VOXELS),
    "moving_points.csv m.csv inhale.csv": saving(lambda: VOXELS + 1),
    "a.txt": lambda path: elastix_points(path, lungs()["landmarks"][0]),
    "b.txt": lambda path: elastix_points(path, lungs()["landmarks"][1]),
    "ed.nii.gz": saving(lambda: heart()["fixed"]),
    "es.nii.gz": saving(lambda: heart()["moving"]),
    "ed_labels.nii.gz": saving(lambda: heart()["fixed_label"]),
    "es_labels.nii.gz": saving(lambda: heart()["moving_label"]),
    "exhale.nii.gz baseline.mha": saving(lambda: lungs()["fixed"]),
    "inhale.nii.gz followup.mha": saving(lambda: lungs()["moving"]),
    "result/field.nii.gz baseline_to_atlas/field.nii.gz followup_to_baseline/field.nii.gz": field,
    "out1Warp.nii.gz warp.nii.gz": field,
    "out0GenericAffine.mat affine.mat": lambda path: sitk.WriteTransform(sitk.AffineTransform(3), path),
    "patient_4d.nii.gz": cine,
    "planning": planning,
    "pairs.csv": pair_list,
    "scans": lambda path: [patient(path / f"patient00{seed}", seed) for seed in range(2)],
    "ACDC/database": acdc,
    "NLST": lambda path: learn2reg(path, [lungs(seed) for seed in range(2)], paired=True),
    "AbdomenCTCT BrainMR": subjects,
    "photographs": lesions,
    "ISIC2018": isic,
    "runs/acdc": lambda _: shell.run("python -m monai.bundle run training --config_file bundles/acdc/train.json"),
}


def provide(code):
    """Makes each file that `code` names, unless an earlier example has."""
    for names, make in INPUTS.items():
        for name in names.split():
            named = re.search(rf"(?<![\w/.-]){re.escape(name)}(?![\w.])", code)
            if (named or name == "bundles") and not Path(name).exists():
                make(Path(name))
    if re.search(r"AdaSwin|bundles/skin", code) and not Path(SWIN_TINY).exists():
        swin(Path(SWIN_TINY))
