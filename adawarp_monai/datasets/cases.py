"""Data lists for the bundles. A case is a dictionary: `name`, `fixed`, `moving`, and perhaps their `_label`s."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from adawarp_monai.datasets.acdc import acdc_cases
from adawarp_monai.datasets.phantoms import phantom_case
from adawarp_monai.geometry.image import Image
from adawarp_monai.io.images import read_image
from adawarp_monai.io.labels import read_label_map
from adawarp_monai.transforms.cached import Cached

PHANTOMS = "generated phantoms"
_FILE_KEYS = ("fixed", "moving", "image", "label")
_PHANTOM_SEEDS = {"training": range(20), "validation": range(100, 105), "testing": range(200, 210)}


def cardiac_cases(dataset_dir: str | None, split: str, labels: bool = True) -> list[dict[str, Any]]:
    """ACDC's cases, or phantoms if `dataset_dir` is None. Without `labels`, no mask is opened."""
    if dataset_dir is None:
        cases = [phantom_case(seed, size=96) for seed in _PHANTOM_SEEDS[split]]
        return [{key: value for key, value in case.items() if labels or "_label" not in key} for case in cases]
    return list(acdc_cases(data_folder(dataset_dir), split, labels))


def data_folder(dataset_dir: str) -> Path:
    if not str(dataset_dir).strip():
        raise ValueError("dataset_dir is an empty string. Give a path, or leave it out to use generated phantoms.")
    return Path(str(dataset_dir)).expanduser()


def describe_data(dataset_dir: str | None, cases: Sequence[Any]) -> str:
    return f"Data: {PHANTOMS}" if dataset_dir is None else f"Data: {dataset_dir}, {2 * len(cases)} pairs"


def both_directions(cases: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each case, then its reverse."""
    swap = {"fixed": "moving", "moving": "fixed", "fixed_label": "moving_label", "moving_label": "fixed_label"}
    return [
        directed
        for case in cases
        for directed in (
            {**case, "direction": "forward"},
            {**{swap.get(key, key): value for key, value in case.items()}, "direction": "reverse"},
        )
    ]


@Cached
def load_case(case: Mapping[str, Any]) -> dict[str, Any]:
    """Reads each of a case's files, or a subject's."""
    return dict(case) | {
        key: (read_label_map if key.endswith("label") else read_image)(value)
        for key, value in case.items()
        if key.startswith(_FILE_KEYS) and not isinstance(value, Image)
    }
