"""A model on disk is a bare state dict, `models/model.pt`."""

from pathlib import Path

import torch
from torch import nn

WEIGHTS = Path("models/model.pt")


def packaged_bundles() -> dict[str, Path]:
    """The bundles that travel with the package, by name: inside it when installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    root = package / "bundles" if (package / "bundles").is_dir() else package.parent / "bundles"
    return {path.parent.name: path.parent for path in sorted(root.glob("*/metadata.json"))}


def load_weights(network: nn.Module, bundle_root: str | Path | None) -> nn.Module:
    """Loads a bundle's weights, strictly: MONAI's own loader leaves a network untrained when they do not fit."""
    if bundle_root is None:
        return network
    path = Path(str(bundle_root)) / WEIGHTS
    try:
        network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    except FileNotFoundError:
        raise
    except Exception as error:  # torch raises half a dozen types for a damaged file
        raise ValueError(f"{path} does not hold weights for the network in its config: {error}") from error
    if not all(weight.isfinite().all() for weight in network.parameters()):
        raise ValueError(f"{path} holds weights that are not finite.")
    return network
