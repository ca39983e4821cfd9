"""Settings proposed from the data."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.io.errors import describe_shape
from adawarp_monai.training.workflow import flag
from adawarp_monai.transforms.preprocessing import Preprocessing
from adawarp_monai.workflows.own_data.data import OwnData
from adawarp_monai.workflows.own_data.listing import some
from adawarp_monai.zoo.model import FAT, Model

_AUTO = "auto"
_WORKING_VOXELS = {2: 320**2, 3: 128**3}
_MOST_VOXELS = 1 << 26
_LEAST_SIDE = 8
_THICK = 2.5  # slice spacing over pixel spacing
_CROPS = {"pictures": (160, 160), "stacks": (96, 96, 12), "volumes": (64, 64, 64)}


def propose(data: OwnData, config: Mapping[str, Any], base: Model | None = None) -> dict[str, Any]:
    """The user's own value wins, then that of the model being fine-tuned, then the data's."""
    grids = [facts.grid for facts in data.used]
    dims, values = grids[0].spatial_dims, dict[str, Any]()

    def choose(key: str, proposed: Any) -> Any:
        inherited = getattr(base.preprocessing, key, proposed) if base else proposed
        values[key] = inherited if config[key] == _AUTO else config[key]
        return values[key]

    needed = choose("spatial_dims", base.spatial_dims if base else dims)
    if needed != dims:
        raise ValueError(f"The model is {needed}D and the scans are {dims}D. Train from nothing instead.")
    spacing = _numbers("spacing", choose("spacing", _spacing(grids)), (1, dims, 3))
    spacing = values["spacing"] = (spacing + spacing[-1:] * 2)[:3]
    stacks = dims == 3 and (spacing[2] > _THICK * spacing[0] or _single_slices(grids))
    thick = values["thick_slices"] = flag(choose("thick_slices", stacks))
    if (window := choose("window", _window(data))) is not None:
        values["window"] = _checked_window(data, window)
    choose("percentile", 99.0)
    pairs = [[data.facts[entry].grid for entry in pair] for pair in data.split.pairs]
    choose("alignment", "visits" if 2 * sum(a.matches(b) for a, b in pairs) > len(pairs) else "affine")

    values["crop_size"] = _crop(config["crop_size"], typical_shape(data, values), thick)
    choose("learning_rate", 0.001 if base else 0.003)
    choose("dice_weight", round(4 * math.sqrt(16 / min(len(data.labels) or 16, 16)), 1))  # the loss has 16 channels
    return values


def _numbers(name: str, value: Any, counts: Sequence[int], positive: bool = True) -> list[float]:
    """From a number, a list, or text such as "1.5,1.5,10"."""
    try:
        numbers = [float(part) for part in re.split(r"[,x\s]+", str(value).strip("[]() "))]
    except ValueError:
        numbers = []
    if len(numbers) not in counts or not all(math.isfinite(n) and (n > 0 or not positive) for n in numbers):
        wanted = " or ".join(map(str, sorted(set(counts))))
        raise ValueError(f"{name} takes {wanted} {'positive ' * positive}numbers, joined by commas; got {value!r}.")
    return numbers


def _single_slices(grids: Sequence[Grid]) -> bool:
    return bool(np.median([min(grid.shape) for grid in grids]) == 1)


def _spacing(grids: Sequence[Grid]) -> list[float]:
    """The median scan's, coarsened until it is quick to train on. Voxels are cubes unless slices stay thick."""
    grids, dims = [grid.canonical(slices_last=True) for grid in grids], grids[0].spatial_dims
    shape, spacing = np.median([grid.shape for grid in grids], 0), np.median([grid.spacing for grid in grids], 0)
    spacing = Grid.of(list(shape), np.diag([*spacing, 1])).coarsened(_WORKING_VOXELS[dims]).spacing
    pixel = math.sqrt(spacing[0] * spacing[1])
    if dims == 3 and (spacing[2] > _THICK * pixel or shape[2] == 1):
        return [float(f"{n:.3g}") for n in (pixel, pixel, spacing[2])]
    return [float(f"{spacing[:dims].prod() ** (1 / dims):.3g}")] * 3


def _crop(given: Any, shape: Sequence[int], thick: bool) -> list[int]:
    """One number sets every side, except a stack's number of slices."""
    dense = 2 if thick else len(shape)
    largest = _CROPS["pictures" if len(shape) == 2 else "stacks" if thick else "volumes"]
    crop = np.minimum(largest, [*(8 * math.ceil(n / 8) for n in shape[:dense]), *shape[dense:]]).tolist()
    if given != _AUTO:
        sides = [round(n) for n in _numbers("crop_size", given, (1, len(shape)))]
        crop = sides if len(sides) > 1 else sides * dense + crop[dense:]
    if min(crop[:2]) < _LEAST_SIDE or not 0 < math.prod(crop) <= _MOST_VOXELS:
        raise ValueError(f"crop_size must be at least {_LEAST_SIDE} in plane, and at most {_MOST_VOXELS:,} voxels.")
    return crop


def _window(data: OwnData) -> list[float] | None:
    """For CT alone, whose units mean the same in every scan."""
    ranges = {facts.range for facts in data.used}
    if max(low for low, _ in ranges) > FAT:
        return None
    if not any(facts.is_ct for facts in data.used):
        return list(ranges.pop()) if len(ranges) == 1 else None  # windowed already
    low, high = np.median([facts.core for facts in data.used], 0)
    return [max(-1000, 50 * round((low - 150) / 50)), 50 * round((high + 100) / 50)]


def _checked_window(data: OwnData, window: Any) -> list[float] | None:
    if str(window).lower() == "none":
        return None
    low, high = _numbers("window", window, (2,), positive=False)
    if low >= high:
        raise ValueError(f"window must run from low to high, got {window!r}.")
    unfit = [
        entry.image
        for entry, facts in data.facts.items()
        if facts.range[0] >= high or facts.range[1] <= low or low < FAT < facts.range[0]
    ]
    if unfit:
        raise ValueError(
            f"The window {low:g} to {high:g} does not suit the values of {some(unfit)}. "
            "For scans that are not CT in Hounsfield units, give --window none."
        )
    return [low, high]


def typical_shape(data: OwnData, values: Mapping[str, Any]) -> list[int]:
    preprocessing = Preprocessing(values["spacing"], values["thick_slices"], alignment=values["alignment"])
    shapes = np.array([preprocessing.working_grid(facts.grid).shape for facts in data.used], float)
    shape = np.median(shapes, 0).astype(int).tolist()[: values["spatial_dims"]]
    if min(shape[:2]) < _LEAST_SIDE or shapes.prod(1).max() > _MOST_VOXELS:
        raise ValueError(
            f"At a spacing of {list(preprocessing.spacing)} mm a typical scan has {describe_shape(shape)} voxels. It "
            f"needs {_LEAST_SIDE} across, and no scan may exceed {_MOST_VOXELS:,} in all. Give another --spacing."
        )
    return shape
