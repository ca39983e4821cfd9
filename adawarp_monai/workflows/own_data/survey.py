"""Reading every scan once before training: what it is like, or what is wrong with it."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from nibabel.orientations import apply_orientation, io_orientation
from tqdm import tqdm

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.io.errors import describe_shape
from adawarp_monai.registration.inputs import Side
from adawarp_monai.workflows.own_data.listing import Entry

_MOST_LABELS = 2000
_ODD_SIZE = 5  # times the median, as when a header is in metres
_MOST_READERS = 4  # each holds a whole scan


@dataclass(frozen=True, eq=False)
class Facts:
    """`voxels` is the same for copies in any format and axis order. `content` changes with anything that training sees.

    `core` is the range of most values in the middle of the scan.
    """

    voxels: str
    content: str
    grid: Grid
    range: tuple[float, float]
    core: tuple[float, float]
    is_ct: bool
    has_gaps: bool
    labels: frozenset[int]


def survey(entries: Iterable[Entry]) -> tuple[dict[Entry, Facts], list[str]]:
    """The facts of the sound scans, and a sentence for each of the others."""
    entries = list(dict.fromkeys(entries))
    files = list(dict.fromkeys(Entry(entry.image, entry.label) for entry in entries))
    with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_READERS)) as pool:
        found = dict(zip(files, progress(pool.map(attempt(_inspect), files), len(files), "Checking"), strict=True))
    found |= _misfits({entry: facts for entry, facts in found.items() if isinstance(facts, Facts)})
    sound = {entry: found[Entry(entry.image, entry.label)] for entry in entries}
    faults = dict.fromkeys(fault for fault in found.values() if isinstance(fault, str))
    return {entry: facts for entry, facts in sound.items() if isinstance(facts, Facts)}, list(faults)


def attempt(work: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`work`, giving the message in place of raising it, so that all bad cases can be listed together."""

    def attempted(item: Any) -> Any:
        try:
            return work(item)
        except (ValueError, FileNotFoundError) as error:
            return str(error)

    return attempted


def root_cause(error: BaseException) -> BaseException:
    """What MONAI wrapped in its own errors, once for each transform or config item on the way."""
    while isinstance(error, RuntimeError) and error.__cause__ is not None:
        error = error.__cause__
    return error


def progress(items: Iterable[Any], count: int, task: str) -> Iterable[Any]:
    return tqdm(items, task, count, leave=False, delay=2, disable=None)


def digest(*parts: Any) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode())
    return total.hexdigest()


def _inspect(entry: Entry) -> Facts:
    side = Side.read("training", entry.image, None, entry.label, None, None)
    image, values = side.image, side.image.finite[0, 0].numpy()
    voxels = digest(apply_orientation(image.tensor[0, 0].numpy(), io_orientation(image.grid.affine)))
    content, labels = digest(voxels, image.grid.shape, image.grid.spatial_dims, image.grid.affine), frozenset[int]()
    if side.labels is not None:
        if side.labels.structures:
            raise ValueError(f"{entry.label} is an RTSTRUCT, and training takes label maps.")
        label_map = side.labels.maps["labels"]
        labels = _label_values(label_map, image)
        content = digest(content, label_map.array, label_map.array.dtype, label_map.grid.shape, label_map.grid.affine)
    middle = values[tuple(slice(n // 4, n - n // 4, 1 + n // 100) for n in values.shape)]
    low, high = np.percentile(middle, (10, 98)).tolist()
    limits = float(values.min()), float(values.max())
    return Facts(voxels, content, image.grid, limits, (low, high), image.is_ct, image.has_gaps, labels)


def _label_values(labels: Image, image: Image) -> frozenset[int]:
    own, other = labels.grid.canonical(), image.grid.canonical()
    slack = np.maximum(own.spacing, other.spacing)
    if (np.abs(own.extent - other.extent) > slack).any() or np.linalg.norm(own.centre - other.centre) > slack.max():
        raise ValueError(
            f"{labels.name} ({_place(own)}) does not cover the same space as {image.name} ({_place(other)})."
        )
    values = np.unique(labels.array[labels.array != 0])
    if not len(values):
        raise ValueError(f"{labels.name} is empty: every voxel is 0.")
    if len(values) > _MOST_LABELS or (np.array_equal(labels.array, image.array) and len(values) > 32):
        raise ValueError(f"{labels.name} holds {len(values)} different values, so it is an image and not a label map.")
    return frozenset(map(int, values))


def _place(grid: Grid) -> str:
    return f"{describe_shape(grid.extent.round().astype(int).tolist())} mm about {grid.centre.round().tolist()}"


def _misfits(found: Mapping[Entry, Facts]) -> dict[Entry, str]:
    """Scans that are sound alone, but unlike most of the others."""
    if not found:
        return {}
    dims = _commonest([facts.grid.spatial_dims for facts in found.values()])
    size = float(np.median([facts.grid.extent.max() for facts in found.values() if facts.grid.spatial_dims == dims]))
    labels = _commonest([facts.labels for facts in found.values() if facts.labels] or [frozenset()])
    misfits = {}
    for entry, facts in found.items():
        if facts.grid.spatial_dims != dims:
            misfits[entry] = f"{entry.image} is {facts.grid.spatial_dims}D, and most scans are {dims}D."
        elif not 1 / _ODD_SIZE < facts.grid.extent.max() / size < _ODD_SIZE:
            misfits[entry] = (
                f"{entry.image} is {facts.grid.extent.max():.3g} mm across, and a typical scan {size:.3g} mm. "
                "Check the spacing in its header."
            )
        elif facts.labels and not facts.labels & labels:
            misfits[entry] = f"{entry.label} has none of the values that most label maps have, such as {min(labels)}."
    return misfits


def _commonest(values: Sequence[Any]) -> Any:
    return Counter(values).most_common(1)[0][0]
