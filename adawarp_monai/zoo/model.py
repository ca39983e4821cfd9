"""A trained network with its preprocessing, and finding one by name or folder."""

import contextlib
import copy
import functools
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
from adawarp_monai.training.weights import WEIGHTS, find_bundle, load_weights
from adawarp_monai.transforms.preprocessing import Preprocessing
from adawarp_monai.zoo.catalogue import config_folder, read_metadata, why_it_cannot_register

FAT = -50  # HU; every body holds something darker


class Model:
    """What a bundle's `inference.json` builds. It loads the weights in `bundle_root` strictly."""

    def __init__(
        self, network: nn.Module, preprocessing: Preprocessing, bundle_root: str, precision: Precision = "auto"
    ) -> None:
        self.root, self.preprocessing, self.precision = Path(bundle_root), preprocessing, precision
        self.metadata = read_metadata(self.root)
        self.network = load_weights(network, self.root).eval().requires_grad_(False)
        self.spatial_dims: int = getattr(network, "spatial_dims", 3)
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
        if scope.get("modality") == "CT" and image.finite.min() > FAT:
            faults.append(f"it has no value under {FAT}, so it is not CT in Hounsfield units")
        if faults:
            raise ValueError(
                f"{image.name} is not what the model {self.root.name} was trained for: {'; '.join(faults)}. "
                "Leave out the model, or insist with --force (force=True in Python)."
            )

    def predict(self, pair: Tensor, grid: Grid) -> Field:
        with self.running_on(pair.device) as network:
            return self.to_field(network(self.to_input(pair, grid)), grid)

    def to_input(self, images: Tensor, grid: Grid) -> Tensor:
        """Prepared images as the network takes them. To a 3D network, a 2D image is one slice."""
        if self.spatial_dims < grid.spatial_dims:
            raise ValueError(f"The model {self.root.name} is 2D, and these scans are 3D.")
        return images if self.spatial_dims == 3 else images[..., 0]

    def to_field(self, vectors: Tensor, grid: Grid) -> Field:
        """The network's output. Nothing leaves the plane of a 2D image."""
        return Field.of((vectors[:, :2, ..., 0] if self.spatial_dims > grid.spatial_dims else vectors).float(), grid)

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


def bundle_network(folder: str) -> nn.Module:
    """Any MONAI bundle's `network_def`, with its weights. Its config can run code, so it must be one that you trust."""
    parser = ConfigParser()
    parser.read_config(config_folder(find_bundle(folder)) / "inference.json")
    return load_weights(parser.get_parsed_content("network_def"), folder)


def load_model(name_or_folder: str | PathLike[str] | Model) -> Model:
    """A shipped bundle by name, or a bundle or training run by folder. Loaded once, until its files change."""
    if isinstance(name_or_folder, Model):
        return name_or_folder
    root = find_bundle(name_or_folder)
    if reason := why_it_cannot_register(root):
        raise ValueError(reason)
    files = root / WEIGHTS, config_folder(root) / "inference.json", config_folder(root) / "metadata.json"
    if missing := [path for path in files if not path.is_file()]:
        raise FileNotFoundError(f"{missing[0]} is missing, so {root} is not a trained model.")
    return _build(root.resolve(), tuple(path.read_bytes() for path in files))


@functools.lru_cache(maxsize=4)
def _build(root: Path, contents: tuple[bytes, ...]) -> Model:
    """`contents` keys the cache: times and sizes can stay the same when a model is retrained."""
    parser = ConfigParser()
    parser.read_config(config_folder(root) / "inference.json")
    with torch.random.fork_rng(devices=[]):  # building a network must not disturb the caller's random numbers
        parts = [parser.get_parsed_content(key) for key in ("network_def", "preprocessing")]
    return Model(*parts, bundle_root=str(root), precision=parser["precision"])  # type: ignore[misc]
