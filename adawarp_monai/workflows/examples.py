"""Generated scans in a folder, so that the manual can be followed without any data."""

from pathlib import Path

from adawarp_monai.datasets.lung_phantoms import lung_phantom
from adawarp_monai.datasets.phantoms import phantom_case
from adawarp_monai.io.atomic import staged_folder
from adawarp_monai.io.images import write_image
from adawarp_monai.io.tables import write_rows

_PARTS = ("fixed", "moving", "fixed_label", "moving_label")
_LUNG_FILES = ("fixed.nii.gz", "moving.nii.gz", "fixed_labels.nii.gz", "moving_labels.nii.gz")
_POINT_FILES = ("fixed_points.csv", "moving_points.csv")
_HEART_FILES = ("ed.nii.gz", "es.nii.gz", "ed_labels.nii.gz", "es_labels.nii.gz")
_LUNG_SEED, _HEART_SEED, _COHORT_SEEDS = 300, 1003, range(1004, 1009)  # none is in a bundle's generated splits
_OUTPUTS = (*_LUNG_FILES, *_POINT_FILES, *_HEART_FILES, "hearts", "pairs.csv")


def write_examples(folder: Path, overwrite: bool = False) -> None:
    """Breathing lungs with landmarks in RAS mm, a beating heart, and five more hearts listed in `pairs.csv`."""
    with staged_folder(folder, _OUTPUTS, overwrite) as staging:
        lungs = lung_phantom(_LUNG_SEED)
        pairs: dict[tuple[str, ...], dict] = {_LUNG_FILES: lungs, _HEART_FILES: phantom_case(_HEART_SEED, size=96)}
        rows: list[tuple[str, ...]] = [("name", "subject", "fixed", "moving", "fixed_labels", "moving_labels")]
        (staging / "hearts").mkdir()
        for number, seed in enumerate(_COHORT_SEEDS, start=1):
            files = tuple(f"hearts/p{number}_{name}" for name in _HEART_FILES)
            pairs[files] = phantom_case(seed)
            rows.append((f"p{number}", f"p{number}", *files))
        for files, case in pairs.items():
            for name, part in zip(files, _PARTS, strict=True):
                write_image(staging / name, case[part])
        for name, points in zip(_POINT_FILES, lungs["landmarks"], strict=True):
            write_rows(staging / name, [("x", "y", "z"), *points.round(2).tolist()])
        write_rows(staging / "pairs.csv", rows)
