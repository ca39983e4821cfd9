"""Skin lesions in the ISIC 2018 layout, or generated ones. A case holds `name`, `image` and `label`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from adawarp_monai.datasets.cases import PHANTOMS, data_folder
from adawarp_monai.io.photographs import as_picture, list_photographs, read_mask, read_photograph

_FOLDER_NAMES = {"training": "Training", "validation": "Validation", "testing": "Test"}
_GENERATED_SEEDS = {"training": range(32), "validation": range(100, 108), "testing": range(200, 208)}


def skin_cases(dataset_dir: str | None, split: str) -> list[dict[str, Any]]:
    """The photographs and masks of one split, or generated ones if `dataset_dir` is None."""
    if split not in _FOLDER_NAMES:
        raise ValueError(f"split must be training, validation or testing, got {split!r}.")
    if dataset_dir is None:
        return [generated_lesion(seed) for seed in _GENERATED_SEEDS[split]]
    root, part = data_folder(dataset_dir), _FOLDER_NAMES[split]
    images, truth = _folder(root, "Task1-2", f"{part}_Input"), _folder(root, "Task1", f"{part}_GroundTruth")
    masks = {path.stem.casefold().removesuffix("_segmentation"): path for path in list_photographs(truth)}
    cases = []
    for path in list_photographs(images):
        if path.stem.casefold() not in masks:
            raise FileNotFoundError(f"{truth / path.stem}_segmentation.png is missing: {path.name} has no mask.")
        cases.append({"name": path.stem, "image": path, "label": masks[path.stem.casefold()]})
    return cases


def describe_data(dataset_dir: str | None, cases: Sequence[Any]) -> str:
    return f"Data: {PHANTOMS}" if dataset_dir is None else f"Data: {dataset_dir}, {len(cases)} photographs"


def load_lesion(case: Mapping[str, Any], enough: int | None = None) -> tuple[Image.Image, Image.Image]:
    """The photograph and its mask, which cover one extent but may differ in size. `enough`: see `read_photograph`."""
    if not isinstance(case["image"], Path):
        return case["image"], case["label"]
    (image, (width, height)), mask = read_photograph(case["image"], enough), read_mask(case["label"])
    if abs(np.log(width / height * mask.height / mask.width)) > 0.05:
        raise ValueError(
            f"{case['label']} is {mask.width} x {mask.height}, not the shape of {case['image']}, "
            f"which is {width} x {height} when upright."
        )
    return image, mask


def generated_lesion(seed: int, shape: tuple[int, int] = (150, 200)) -> dict[str, Any]:
    """A mottled brown blot with a wavy border, on pink skin."""
    rng = np.random.default_rng(seed)
    centre = rng.uniform(0.4, 0.6, (2, 1, 1)) * np.reshape(shape, (2, 1, 1))
    rows, columns = (np.indices(shape) - centre) / (min(shape) * rng.uniform(0.15, 0.35, (2, 1, 1)))
    angle = np.arctan2(rows, columns)
    border = 1 + sum(rng.normal(0, 0.25 / n) * np.cos(n * angle + rng.uniform(0, 2 * np.pi)) for n in range(2, 7))
    depth = border - np.hypot(rows, columns)
    mottle = ndimage.gaussian_filter(rng.standard_normal(shape), min(shape) / 50)
    pigment = np.clip(0.5 + 6 * depth, 0, 1) * (1 + 0.12 * mottle / mottle.std())
    skin, lesion = (np.array(colour) * rng.uniform(0.85, 1.1) for colour in ((220, 165, 155), (125, 80, 65)))
    pixels = skin + pigment[..., None] * (lesion - skin) + rng.normal(0, 3, (*shape, 3))
    image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    return {"name": f"lesion{seed}", "image": image, "label": as_picture(depth > 0)}


def _folder(root: Path, task: str, name: str) -> Path:
    official = f"ISIC2018_{task}_{name}"
    if not root.is_dir():
        raise FileNotFoundError(f"{root} is not a folder. dataset_dir must hold {official}/ or {name}/.")
    pattern = re.compile(f"(ISIC2018_{task}_)?{name}", re.IGNORECASE)
    for folder in sorted(root.iterdir()):
        if folder.is_dir() and pattern.fullmatch(folder.name):
            return folder / folder.name if (folder / folder.name).is_dir() else folder  # some unzippers nest it
    raise FileNotFoundError(f"{root} holds neither {official}/ nor {name}/.")
