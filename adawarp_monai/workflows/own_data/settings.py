"""Showing the proposals, and writing them into the running config wherever it says "auto"."""

import json
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from adawarp_monai.io.errors import describe_shape
from adawarp_monai.training.workflow import running_workflow
from adawarp_monai.workflows.own_data.data import OwnData
from adawarp_monai.workflows.own_data.proposal import propose, typical_shape
from adawarp_monai.zoo.catalogue import config_folder
from adawarp_monai.zoo.model import FAT, Model, load_model

logger = logging.getLogger(__name__)


def settle(data: OwnData) -> None:
    """The config then reads as if every proposal had been an override, so the run stores it and can resume."""
    parser = running_workflow().parser
    config: Any = parser.config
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


def _summary(data: OwnData, values: Mapping[str, Any], base: Model | None) -> str:
    spacing = " x ".join(f"{n:g}" for n in values["spacing"][: values["spatial_dims"]])
    scaled = f"each scan's darkest value to percentile {values['percentile']:g} of its tissue"
    if values["window"]:
        scaled = "the window {:g} to {:g}".format(*values["window"])
    lines = data.describe() | {
        "Start": f"the network, weights and preprocessing of {base.root.name}" if base else "random weights",
        "Spacing": f"{spacing} mm{', thick slices' * values['thick_slices']}; "
        f"a typical scan has {describe_shape(typical_shape(data, values))} voxels",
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
    if values["window"] and values["window"][0] < FAT:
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
