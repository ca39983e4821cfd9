"""Pairs of one subject's lungs in the Learn2Reg layout, as NLST and LungCT have it.

A case has `name`, the masks `fixed_label` and `moving_label`, and whichever exist of the images `fixed` and `moving`
and of `keypoints` and `landmarks`. The last two are pairs: fixed, then moving.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from adawarp_monai.datasets.cases import PHANTOMS, data_folder, load_case
from adawarp_monai.datasets.learn2reg import Learn2Reg, visible
from adawarp_monai.datasets.lung_phantoms import lung_phantom
from adawarp_monai.io.points import read_points

POINT_KINDS = ("landmarks", "keypoints")
_SIDES = ("fixed", "moving")
_LISTS = {"training": "training_paired_images", "validation": "registration_val", "testing": "registration_test"}
_PHANTOM_SEEDS = {"training": range(16), "validation": range(100, 103), "testing": range(200, 205)}


class LungPairs:
    """The folder that holds `masksTr`, or generated lungs if `dataset_dir` is None.

    Its `NAME_dataset.json` gives the splits. Without one, every pair `*_0000` and `*_0001` is for validation.
    """

    def __init__(self, dataset_dir: str | None) -> None:
        self.root = None if dataset_dir is None else data_folder(dataset_dir)
        self.name, self.lists = PHANTOMS, {}
        if self.root is None:
            return
        if visible(self.root, "*dataset.json"):
            listed = Learn2Reg(dataset_dir)
            self.name, self.lists = listed.name, listed.document
            return
        masks = [path.relative_to(self.root) for path in visible(self.root, "masks*/*_0000.nii.gz")]
        if not masks:
            raise FileNotFoundError(f"{self.root} holds neither a NAME_dataset.json nor masksTr/*_0000.nii.gz.")
        pairs = [{"fixed": path, "moving": str(path).replace("_0000.nii", "_0001.nii")} for path in masks]
        self.name, self.lists = self.root.name, {_LISTS["validation"]: pairs}

    def pairs(self, split: str, needs: Sequence[str] = ()) -> list[dict[str, Any]]:
        """`needs` names the optional parts that must exist: `"images"`, `"keypoints"`."""
        if split not in _LISTS:
            raise ValueError(f"split must be one of {', '.join(_LISTS)}, got {split!r}.")
        if self.root is None:
            return [lung_phantom(seed) for seed in _PHANTOM_SEEDS[split]]
        pairs = self.lists.get(_LISTS[split], [])
        if split == "training":  # Learn2Reg's training list includes the validation pairs
            held_out = [pair for other in ("validation", "testing") for pair in self.lists.get(_LISTS[other], ())]
            pairs = [pair for pair in pairs if pair not in held_out]
        if not pairs:
            raise ValueError(f"{self.root} has no {split} pairs: its NAME_dataset.json must list {_LISTS[split]!r}.")
        return [_case(self.root, [Path(pair[side]) for side in _SIDES], ("masks", *needs)) for pair in pairs]

    def describe(self, cases: Sequence[Any]) -> str:
        return f"Data: {PHANTOMS}" if self.root is None else f"Data: {self.root}, {len(cases)} pairs"


def load_lungs(case: Mapping[str, Any]) -> dict[str, Any]:
    """Reads a case's files. Its points become arrays in RAS mm."""
    loaded = load_case(case)
    for kind in POINT_KINDS:
        if kind in case and isinstance(case[kind][0], str):
            grids = (loaded[f"{side}_label"].grid for side in _SIDES)
            fixed, moving = (read_points(path, grid, "voxel").ras for path, grid in zip(case[kind], grids, strict=True))
            if len(fixed) != len(moving):
                raise ValueError(f"{case[kind][0]} has {len(fixed)} points and {case[kind][1]} has {len(moving)}.")
            loaded[kind] = fixed, moving
    return loaded


def _case(root: Path, scans: list[Path], needs: Sequence[str]) -> dict[str, Any]:
    """Files are found beside the listed scans, since NLST's list gives its keypoints the wrong suffix."""
    stems = [scan.name.removesuffix(".nii.gz") for scan in scans]
    case: dict[str, Any] = {"name": "__".join(stems)}
    for kind in ("images", "masks", *POINT_KINDS):
        suffix = ".csv" if kind in POINT_KINDS else ".nii.gz"
        paths = [
            root / f"{kind}{scan.parent.name[-2:]}" / f"{stem}{suffix}" for scan, stem in zip(scans, stems, strict=True)
        ]
        missing = [path for path in paths if not path.is_file()]
        if missing and (kind in needs or len(missing) == 1):
            raise FileNotFoundError(f"{missing[0]} is missing, and the pair {case['name']} needs it.")
        if not missing and kind in POINT_KINDS:
            case[kind] = tuple(map(str, paths))
        elif not missing:
            case |= {side + "_label" * (kind == "masks"): str(path) for side, path in zip(_SIDES, paths, strict=True)}
    return case
