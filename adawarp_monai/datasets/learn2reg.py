"""Scans of different subjects in the Learn2Reg layout. A subject is a dictionary: `name`, `image`, perhaps `label`."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from adawarp_monai.datasets.bodies import body_phantom
from adawarp_monai.datasets.cases import PHANTOMS, data_folder
from adawarp_monai.io.errors import reading

_LISTS = {"validation": "registration_val", "testing": "registration_test"}
_PHANTOM_SEEDS = {"training": range(6), "validation": range(100, 102), "testing": range(200, 203)}


def read_document(path: Path) -> dict[str, Any]:
    with reading(path):
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or not document.get("training"):
            raise ValueError("it has no list of scans under 'training'")
    return document


def visible(folder: Path, pattern: str) -> list[Path]:
    """Without hidden files, such as the `._` twins that macOS leaves."""
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


class Learn2Reg:
    """The folder that holds `NAME_dataset.json`, or generated bodies if `dataset_dir` is None."""

    def __init__(self, dataset_dir: str | None) -> None:
        self.root = None if dataset_dir is None else data_folder(dataset_dir)
        self.name = PHANTOMS
        if self.root is None:
            return
        found = visible(self.root, "*dataset.json")
        if len(found) != 1:
            raise FileNotFoundError(f"{self.root} must hold one Learn2Reg NAME_dataset.json, and holds {len(found)}.")
        self.document = read_document(found[0])
        self.path, self.name = found[0], str(self.document.get("name", self.root.name))

    def subjects(self, labels: bool = True) -> list[dict[str, Any]]:
        """Those to train on. Learn2Reg's `training` list includes the validation subjects, which are left out here."""
        if self.root is None:
            scans = [body_phantom(seed) for seed in _PHANTOM_SEEDS["training"]]
        else:
            pairs = [pair for key in _LISTS.values() for pair in self.document.get(key, ())]
            held_out = {Path(pair[side]) for pair in pairs for side in ("fixed", "moving")}
            scans = [self._files(scan) for scan in self.document["training"] if Path(scan["image"]) not in held_out]
        if len(scans) < 2:
            raise ValueError(
                f"{self.path} leaves {len(scans)} subjects outside its validation pairs; training needs 2."
            )
        return [{key: value for key, value in scan.items() if labels or key != "label"} for scan in scans]

    def label_maps(self) -> list[Path]:
        """Further subjects of whom only labels exist, in the optional folder `labels_only`."""
        return [] if self.root is None else visible(self.root, "labels_only/*.nii*")

    def pairs(self, split: str) -> list[dict[str, Any]]:
        """The listed cases of `validation` or `testing`, with their labels."""
        if split not in _LISTS:
            raise ValueError(f"split must be validation or testing, got {split!r}.")
        if self.root is None:
            bodies = [body_phantom(seed) for seed in _PHANTOM_SEEDS[split]]
            return [_case(*pair) for pair in itertools.permutations(bodies, 2)]
        if not self.document.get(_LISTS[split]):
            raise ValueError(f"{self.path} lists no pairs under {_LISTS[split]!r}.")
        scans = {Path(scan["image"]): scan for key in ("training", "test") for scan in self.document.get(key, ())}
        return [
            _case(*(self._files(scans.get(Path(pair[side]), {"image": pair[side]})) for side in ("fixed", "moving")))
            for pair in self.document[_LISTS[split]]
        ]

    def describe(self, cases: Sequence[Any], unit: str) -> str:
        return f"Data: {PHANTOMS}" if self.root is None else f"Data: {self.root}, {len(cases)} {unit}"

    def _files(self, scan: dict[str, str]) -> dict[str, Any]:
        assert self.root is not None
        files = {key: self.root / scan[key] for key in ("image", "label") if key in scan}
        if missing := [path for path in files.values() if not path.is_file()]:
            raise FileNotFoundError(f"{missing[0]} is missing, though {self.path.name} lists it.")
        return {"name": files["image"].name.split(".")[0]} | {key: str(path) for key, path in files.items()}


def _case(fixed: dict[str, Any], moving: dict[str, Any]) -> dict[str, Any]:
    case = {"name": f"{fixed['name']}__{moving['name']}", "fixed": fixed["image"], "moving": moving["image"]}
    for side, subject in (("fixed", fixed), ("moving", moving)):
        if "label" not in subject:
            raise ValueError(f"{subject['image']} has no label map to score against.")
        case[f"{side}_label"] = subject["label"]
    return case
