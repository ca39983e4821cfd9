"""Preprocessed scans on disk, through MONAI's persistent cache, so that memory holds only those in use."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import PersistentDataset
from monai.transforms import Transform
from torch import Tensor

from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.transform import moved
from adawarp_monai.io.images import read_image
from adawarp_monai.io.labels import read_label_map
from adawarp_monai.registration.model_inputs import AlignSubject, aligned_pair
from adawarp_monai.transforms.preprocessing import Preprocessing
from adawarp_monai.workflows.own_data.data import OwnData
from adawarp_monai.workflows.own_data.listing import Entry
from adawarp_monai.workflows.own_data.survey import attempt, digest, progress, root_cause


class ScanCache(PersistentDataset):
    """One side of the split. An item holds `entries`: a pair, or one scan that is aligned with a reference.

    MONAI's own key is a file's name. This one is its content and all that shapes the result, so it is never stale.

    Args:
        data: the user's.
        side: `"training"` or `"validation"`.
        preprocessing: the model's.
        cache_dir: None keeps nothing.
    """

    def __init__(self, data: OwnData, side: str, preprocessing: Preprocessing, cache_dir: str | None = None) -> None:
        split, self.preprocessing = data.split, preprocessing
        cases: Sequence[Sequence[Entry]] = (
            split.validation if side == "validation" else split.pairs or [[scan] for scan in split.scans]
        )
        self.any_two = bool(cases) and len(cases[0]) == 1
        reference = _most_typical(data) if self.any_two else None
        recipe = version("adawarp-monai"), vars(preprocessing), data.labels, reference and data.facts[reference].content
        items = [{"entries": case, "key": digest(recipe, [data.facts[e].content for e in case])} for case in cases]
        folder = None if cache_dir is None else Path(str(cache_dir)).expanduser()
        super().__init__(items, _Prepare(preprocessing, data.labels, reference), folder, hash_func=_key)

    def fill(self) -> list[str]:
        """Prepares what is missing. Cases that cannot be prepared are dropped, and the result says why."""
        missing = [item for item in self.data if not self._file(item).is_file()]
        # Processes that share the folder start at different places, and each then finds the others' work done.
        start = len(missing) * int(os.environ.get("RANK", 0)) // int(os.environ.get("WORLD_SIZE", 1))
        faults = {}
        for item in progress(missing[start:] + missing[:start], len(missing), "Preparing"):
            if isinstance(fault := attempt(self._cachecheck)(item), str):
                faults[item["key"]] = fault
        self.data = [item for item in self.data if item["key"] not in faults]
        return list(faults.values())

    def _cachecheck(self, item_transformed: Mapping[str, Any], retries: int = 2) -> Any:
        """MONAI may copy an entry into place, so a kill can leave half of one, and another process can meet one."""
        try:
            return super()._cachecheck(item_transformed)
        except (RuntimeError, EOFError, OSError) as error:
            if isinstance(cause := root_cause(error), ValueError) or self.cache_dir is None or not retries:
                raise cause from None
        self._file(item_transformed).unlink(missing_ok=True)
        return self._cachecheck(item_transformed, retries - 1)

    def _file(self, item: Mapping[str, Any]) -> Path:
        assert self.cache_dir is not None
        return self.cache_dir / f"{item['key']}.pt"


def prepare_sides(data: OwnData, preprocessing: Preprocessing, cache_dir: str) -> dict[str, ScanCache]:
    """Both sides in full, so that a case that cannot be aligned is reported before training and not during it."""
    sides = {side: ScanCache(data, side, preprocessing, cache_dir) for side in data.split.sides}
    data.report([fault for cache in sides.values() for fault in cache.fill()])
    for side, cache in sides.items():
        if len(cache) < 1 + cache.any_two:
            raise ValueError(f"{data.source} leaves no pair for {side}. It needs more subjects.")
    return sides


class _Prepare(Transform):
    """Onto the working grid, pre-aligned as `register` does it, with labels numbered from 1."""

    def __init__(self, preprocessing: Preprocessing, labels: Sequence[int], reference: Entry | None) -> None:
        self.preprocessing, self.labels = preprocessing, np.array(labels)
        self.align = None if reference is None else AlignSubject(preprocessing, {"image": reference.image})

    def __call__(self, item: Mapping[str, Any]) -> dict[str, Tensor]:
        if self.align is not None:
            (scan,) = item["entries"]
            return self.align({"image": scan.image} | ({"label": self._numbered(scan.label)} if scan.label else {}))
        (fixed, moving), steps = item["entries"], self.preprocessing
        target = read_image(fixed.image)
        affine, pair = aligned_pair(steps, target, read_image(moving.image))
        grid = steps.working_grid(target.grid)
        tensors = {"moving": pair[:, 0], "fixed": pair[:, 1]}
        if fixed.label and moving.label:
            tensors["fixed_label"] = steps.prepare_labels(self._numbered(fixed.label), grid)
            tensors["moving_label"] = steps.prepare_labels(self._numbered(moving.label), moved(grid, affine))
        return {key: values.reshape(1, *grid.shape[: grid.spatial_dims]).clone() for key, values in tensors.items()}

    def _numbered(self, path: Path) -> Image:
        image = read_label_map(path)
        numbers, marked = np.zeros(image.array.shape, np.int16), image.array != 0
        numbers[marked] = np.searchsorted(self.labels, image.array[marked]) + 1
        return replace(image, array=numbers)


def _most_typical(data: OwnData) -> Entry:
    """A scan with an odd field of view would be hard to align the others with."""
    extents = np.log([data.facts[scan].grid.canonical().extent for scan in data.split.scans])
    return data.split.scans[int(np.abs(extents - np.median(extents, 0)).sum(1).argmin())]


def _key(item: Mapping[str, Any]) -> bytes:
    return item["key"].encode()
