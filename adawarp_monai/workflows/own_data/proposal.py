"""Settings proposed from the data, and written into the running config wherever it says "auto"."""

import json
import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.io.errors import describe_shape
from adawarp_monai.training.workflow import flag, running_workflow
from adawarp_monai.transforms.preprocessing import Preprocessing
from adawarp_monai.workflows.own_data.data import OwnData
from adawarp_monai.workflows.own_data.listing import some
from adawarp_monai.zoo.catalogue import config_folder
from adawarp_monai.zoo.model import Model, load_model

logger = logging.getLogger(__name__)

_AUTO = "auto"
_WORKING_VOXELS = {2: 320**2, 3: 128**3}
_MOST_VOXELS = 1 << 26
_LEAST_SIDE = 8
_THICK = 2.5  # slice spacing over pixel spacing
_CROPS = {"pictures": (160, 160), "stacks": (96, 96, 12), "volumes": (64, 64, 64)}
_FAT = -50  # HU; every body holds something darker


def settle(data: OwnData) -> None:
    """The config then reads as if every proposal had been an override, so the run stores it and can resume."""
    parser = running_workflow().parser
    config = parser.config
    base = None if config["initial_weights"] is None else load_model(str(config["initial_weights"]))
    values = propose(data, config, base)
    if base is None:
        shape = {"spatial_dims": values["spatial_dims"], "slice_axis": 2 if values["thick_slices"] else None}
        values["network_def"] = config["network_def"] | shape
    else:
        values["network_def"] = json.loads((config_folder(base.root) / "inference.json").read_bytes())["network_def"]
    data.summary = _summary(data, values, base)
    logger.info("%s", data.summary)
    parser.update(
        values | {"data_digest": data.fingerprint(), "_meta_": _metadata(data, config["_meta_"], values, base)}
    )
    parser.parse(reset=True)
    parser.ref_resolver.resolved_content["data"] = data  # or every file would be read again


def propose(data: OwnData, config: Mapping[str, Any], base: Model | None = None) -> dict[str, Any]:
    """The user's own value wins, then that of the model being fine-tuned, then the data's."""
    grids = [facts.grid for facts in data.used]
    dims, values = grids[0].spatial_dims, dict[str, Any]()

    def choose(key: str, proposed: Any) -> Any:
        inherited = getattr(base.preprocessing, key, proposed) if base else proposed
        values[key] = inherited if config[key] == _AUTO else config[key]
        return values[key]

    needed = choose("spatial_dims", getattr(base.network, "spatial_dims", dims) if base else dims)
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

    shape = _typical_shape(data, values)
    largest = _CROPS["pictures" if dims == 2 else "stacks" if thick else "volumes"]
    crop = [
        min(most, n if thick and most < 16 else 8 * math.ceil(n / 8)) for most, n in zip(largest, shape, strict=True)
    ]
    given = _numbers("crop_size", choose("crop_size", crop), (1, dims))
    values["crop_size"] = [
        round(n) for n in (given if len(given) > 1 else [*given * 2, crop[2] if thick else given[0]])
    ][:dims]
    if min(values["crop_size"][:2]) < _LEAST_SIDE or not 0 < math.prod(values["crop_size"]) <= _MOST_VOXELS:
        raise ValueError(f"crop_size must be at least {_LEAST_SIDE} in plane, and at most {_MOST_VOXELS:,} voxels.")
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
    spacing = Grid.of(shape, np.diag([*spacing, 1])).coarsened(_WORKING_VOXELS[dims]).spacing
    pixel = math.sqrt(spacing[0] * spacing[1])
    if dims == 3 and (spacing[2] > _THICK * pixel or shape[2] == 1):
        return [float(f"{n:.3g}") for n in (pixel, pixel, spacing[2])]
    return [float(f"{spacing[:dims].prod() ** (1 / dims):.3g}")] * 3


def _window(data: OwnData) -> list[float] | None:
    """For CT alone, whose units mean the same in every scan."""
    ranges = {facts.range for facts in data.used}
    if max(low for low, _ in ranges) > _FAT:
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
        if facts.range[0] >= high or facts.range[1] <= low or low < _FAT < facts.range[0]
    ]
    if unfit:
        raise ValueError(
            f"The window {low:g} to {high:g} does not suit the values of {some(unfit)}. "
            "For scans that are not CT in Hounsfield units, give --window none."
        )
    return [low, high]


def _typical_shape(data: OwnData, values: Mapping[str, Any]) -> list[int]:
    preprocessing = Preprocessing(values["spacing"], values["thick_slices"], alignment=values["alignment"])
    shapes = np.array([preprocessing.working_grid(facts.grid).shape for facts in data.used], float)
    shape = np.median(shapes, 0).astype(int).tolist()[: values["spatial_dims"]]
    if min(shape[:2]) < _LEAST_SIDE or shapes.prod(1).max() > _MOST_VOXELS:
        raise ValueError(
            f"At a spacing of {list(preprocessing.spacing)} mm a typical scan has {describe_shape(shape)} voxels. It "
            f"needs {_LEAST_SIDE} across, and no scan may exceed {_MOST_VOXELS:,} in all. Give another --spacing."
        )
    return shape


def _summary(data: OwnData, values: Mapping[str, Any], base: Model | None) -> str:
    spacing = " x ".join(f"{n:g}" for n in values["spacing"][: values["spatial_dims"]])
    scaled = f"each scan's darkest value to percentile {values['percentile']:g} of its tissue"
    if values["window"]:
        scaled = "the window {:g} to {:g}".format(*values["window"])
    lines = data.describe() | {
        "Start": f"the network, weights and preprocessing of {base.root.name}" if base else "random weights",
        "Spacing": f"{spacing} mm{', thick slices' * values['thick_slices']}; "
        f"a typical scan has {describe_shape(_typical_shape(data, values))} voxels",
        "Crop": f"{describe_shape(values['crop_size'])} voxels",
        "Intensity": f"{scaled} becomes 0 to 1",
        "Alignment": values["alignment"],
    }
    return "\n".join(f"{name:<12}{text}" for name, text in [*lines.items(), *(("Note", n) for n in data.notes)])


def _metadata(data: OwnData, own: Mapping[str, Any], values: Mapping[str, Any], base: Model | None) -> dict[str, Any]:
    metadata, dims = json.loads(json.dumps(own)), values["spatial_dims"]
    metadata.pop("failure", None)  # of an earlier run, whose train.json this may be
    extents = np.concatenate([np.delete(facts.grid.extent, facts.grid.slice_axis) for facts in data.used])
    metadata["scope"] = {"in_plane_extent_mm": [float(f"{n:.2g}") for n in (extents.min() / 3, extents.max() * 3)]}
    if values["window"] and values["window"][0] < _FAT:
        metadata["scope"]["modality"] = "CT"
    formats = metadata["network_data_format"]
    formats["inputs"]["image"]["spatial_shape"] = formats["outputs"]["pred"]["spatial_shape"] = ["*"] * dims
    formats["outputs"]["pred"] |= {
        "num_channels": dims,
        "channel_def": {str(n): f"along axis {n}" for n in range(dims)},
    }
    if base is not None:
        metadata["fine_tuned_from"] = base.root.name
        metadata["copyright"] = (
            f"The terms of its training data, and of its first weights: {base.metadata.get('copyright')}"
        )
    return metadata
