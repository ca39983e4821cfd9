"""A trained network with its preprocessing, and finding one by name or folder."""

import contextlib
import copy
import functools
import json
import warnings
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.bundle import ConfigParser
from torch import Tensor, nn

from adawarp_monai.datasets.cases import PHANTOMS
from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.networks.frozen import freeze
from adawarp_monai.networks.inference import Precision, autocast
from adawarp_monai.training.weights import WEIGHTS, load_weights, packaged_bundles
from adawarp_monai.transforms.preprocessing import Preprocessing

FORMAT_VERSION = 1


class Model:
    """What a bundle's `inference.json` builds. It loads the weights in `bundle_root` strictly."""

    def __init__(
        self, network: nn.Module, preprocessing: Preprocessing, bundle_root: str, precision: Precision = "auto"
    ) -> None:
        self.root, self.preprocessing, self.precision = Path(bundle_root), preprocessing, precision
        self.metadata = read_metadata(self.root)
        self.network = load_weights(network, self.root).eval().requires_grad_(False)
        self._ready: dict[torch.device, nn.Module] = {}

    def warn_if_untested(self) -> None:
        if self.metadata.get("trained_on") == PHANTOMS:
            warnings.warn(f"The model in {self.root} was trained on {PHANTOMS}, not on real scans.", stacklevel=2)

    def check_scope(self, image: Image) -> None:
        """Refuses an image clearly unlike those that `metadata.json` says the model is for."""
        scope, grid, axis = self.metadata.get("scope", {}), image.grid, image.grid.slice_axis
        measured = {
            "in_plane_spacing_mm": np.delete(grid.spacing, axis),
            "in_plane_extent_mm": np.delete(grid.extent, axis),
        }
        if grid.shape[axis] > 1:
            measured |= {"slice_spacing_mm": grid.spacing[[axis]], "slice_extent_mm": grid.extent[[axis]]}
        faults = [
            f"its {name[:-3].replace('_', ' ')} is {value:.3g} mm, not {scope[name][0]} to {scope[name][1]}"
            for name, values in measured.items()
            for value in set(values.round(2))
            if name in scope and not scope[name][0] <= value <= scope[name][1]
        ]
        if scope.get("modality") == "MR" and image.is_ct:
            faults.append("it looks like CT, not MR")
        if faults:
            raise ValueError(
                f"{image.name} is not what the model {self.root.name} was trained for: {'; '.join(faults)}. "
                "Leave out the model, or insist with --force (force=True in Python)."
            )

    def prepare(self, fixed: Image, moving: Image) -> Tensor:
        """The network's input: the pair on the fixed image's working grid, stacked as channels."""
        grid = self.preprocessing.working_grid(fixed.grid)
        return torch.cat([self.preprocessing.prepare(image, grid) for image in (moving, fixed)], dim=1)

    def predict(self, pair: Tensor, grid: Grid) -> Field:
        with self.running_on(pair.device) as network:
            return Field(network(pair).float(), grid)

    @contextlib.contextmanager
    def running_on(self, device: torch.device) -> Iterator[Any]:
        """The network, ready for inference."""
        self.warn_if_untested()
        with torch.no_grad(), autocast(device, self.precision):
            if device not in self._ready:
                dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
                on_cpu = device.type == "cpu"
                self._ready[device] = freeze(self.network, dtype) if on_cpu else copy.deepcopy(self.network).to(device)
            yield self._ready[device]


def read_metadata(root: Path) -> dict:
    path = _config(root, "metadata.json")
    try:
        metadata = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    if metadata.get("format_version") != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format_version {metadata.get('format_version')}; this release reads {FORMAT_VERSION}."
        )
    return metadata


def load_model(name_or_folder: str | PathLike[str] | Model) -> Model:
    """A shipped bundle by name, or a bundle or training run by folder. Loaded once, until its files change."""
    if isinstance(name_or_folder, Model):
        return name_or_folder
    shipped = packaged_bundles()
    # A name wins over a folder of that name: `acdc` is also what the data's folder is called.
    root = (
        shipped[name_or_folder]
        if isinstance(name_or_folder, str) and name_or_folder in shipped
        else Path(name_or_folder)
    )
    if not root.is_dir():
        raise FileNotFoundError(
            f"No model {str(name_or_folder)!r}: give a folder, or as a string one of {', '.join(shipped)}."
        )
    files = root / WEIGHTS, _config(root, "inference.json"), _config(root, "metadata.json")
    if missing := [path for path in files if not path.is_file()]:
        raise FileNotFoundError(f"{missing[0]} is missing, so {root} is not a trained model.")
    return _build(root.resolve(), tuple(path.read_bytes() for path in files))


@functools.lru_cache(maxsize=4)
def _build(root: Path, contents: tuple[bytes, ...]) -> Model:
    """`contents` keys the cache: times and sizes can stay the same when a model is retrained."""
    parser = ConfigParser()
    parser.read_config(_config(root, "inference.json"))
    with torch.random.fork_rng(devices=[]):  # building a network must not disturb the caller's random numbers
        parts = [parser.get_parsed_content(key) for key in ("network_def", "preprocessing")]
    return Model(*parts, bundle_root=str(root), precision=parser["precision"])  # type: ignore[misc]


def _config(root: Path, name: str) -> Path:
    return root / "configs" / name if (root / "configs").is_dir() else root / name
