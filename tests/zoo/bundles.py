"""Whatever bundles the package ships, with a small pair and a short training for each."""

import json

import numpy as np

from adawarp_monai.datasets.bodies import body_phantom
from adawarp_monai.datasets.phantoms import phantom_case
from adawarp_monai.io.images import write_image
from adawarp_monai.metrics.overlap import dice_by_label
from adawarp_monai.training.weights import WEIGHTS, packaged_bundles
from adawarp_monai.zoo.catalogue import config_folder, read_metadata

BUNDLES = packaged_bundles()
TRAINED = [name for name, root in BUNDLES.items() if (root / WEIGHTS).is_file()]
REGISTERING = [name for name in TRAINED if read_metadata(BUNDLES[name]).get("kind") != "segmentation"]


def read_config(root, name):
    return json.loads((config_folder(root) / name).read_text())


def generated_case(name):
    """Hearts for a thick-slice model, and otherwise bodies at the model's spacing."""
    preprocessing = read_config(BUNDLES[name], "inference.json")["preprocessing"]
    if preprocessing.get("thick_slices"):
        return phantom_case(1003, size=96)
    fixed, moving = (body_phantom(seed, spacing=preprocessing["spacing"][0]) for seed in (300, 301))
    return {"fixed": fixed["image"], "moving": moving["image"]} | {
        "fixed_label": fixed["label"],
        "moving_label": moving["label"],
    }


def save_pair(case, folder):
    for side in ("fixed", "moving"):
        write_image(folder / f"{side}.nii.gz", case[side])
    return {side: str(folder / f"{side}.nii.gz") for side in ("fixed", "moving")}


def dice_gain(case, field):
    truth, labels = case["fixed_label"].array, np.unique(case["fixed_label"].array)[1:].tolist()
    before, after = case["moving_label"], field.warp_labels(case["moving_label"])
    return np.mean(dice_by_label(after.array, truth, labels) - dice_by_label(before.array, truth, labels))


def short_training(root):
    """Overrides for a few steps on generated data."""
    config = read_config(root, "train.json")
    short = {"epochs": 1, "phantoms_per_epoch": 0, "pairs_per_epoch": 2}
    crop = [size and 32 for size in config["samples"]["augmentation"]["crop_size"]]
    return {key: value for key, value in short.items() if key in config} | {
        "samples#augmentation#crop_size": crop,
        "training_cases": f"$({config['training_cases'][1:]})[:2]",
        "evaluator#cases": f"$({config['evaluator']['cases'][1:]})[:1]",
    }
