"""A trained network with its preprocessing, and finding one by name or folder."""

import functools
import json
import warnings
from os import PathLike
from pathlib import Path

import torch
from monai.bundle import ConfigParser
from torch import nn

from adawarp_monai.datasets.cases import PHANTOMS
from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.image import Image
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

    def warn_if_untested(self) -> None:
        if self.metadata.get("trained_on") == PHANTOMS:
            warnings.warn(f"The model in {self.root} was trained on {PHANTOMS}, not on real scans.", stacklevel=2)

    def predict(self, fixed: Image, moving: Image, device: torch.device) -> Field:
        """The field on the model's working grid."""
        self.warn_if_untested()
        grid = self.preprocessing.working_grid(fixed.grid)
        pair = [self.preprocessing.prepare(image, grid).to(device) for image in (moving, fixed)]
        if next(self.network.parameters()).device != device:
            self.network.to(device)
        with torch.no_grad(), autocast(device, self.precision):
            return Field(self.network(torch.cat(pair, dim=1)).float(), grid)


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


def load_model(name_or_folder: str | PathLike[str]) -> Model:
    """A shipped bundle by name, or a bundle or training run by folder. Loaded once, until its files change."""
    shipped = packaged_bundles()
    # A name wins over a folder of that name: `acdc` is also what the data's folder is called.
    root = (
        shipped[name_or_folder]
        if isinstance(name_or_folder, str) and name_or_folder in shipped
        else Path(name_or_folder)
    )
    if not root.is_dir():
        raise FileNotFoundError(f"No model {str(name_or_folder)!r}: give a folder, or one of {', '.join(shipped)}.")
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
