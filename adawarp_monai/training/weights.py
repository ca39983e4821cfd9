"""A model on disk is a bare state dict, `models/model.pt`."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import nn

WEIGHTS = Path("models/model.pt")


def packaged_bundles() -> dict[str, Path]:
    """The bundles that travel with the package, by name: inside it when installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    root = package / "bundles" if (package / "bundles").is_dir() else package.parent / "bundles"
    return {path.parent.name: path.parent for path in sorted(root.glob("*/metadata.json"))}


def find_bundle(name_or_folder: str | PathLike[str]) -> Path:
    """A name wins over a folder of that name: `acdc` is also what the data's folder is called."""
    shipped = packaged_bundles()
    if isinstance(name_or_folder, str) and name_or_folder in shipped:
        return shipped[name_or_folder]
    if not (name_or_folder and Path(name_or_folder).is_dir()):
        raise FileNotFoundError(
            f"No model {str(name_or_folder)!r}: give a folder, or as a string one of {', '.join(shipped)}."
        )
    return Path(name_or_folder)


def load_weights(network: "nn.Module", bundle: str | Path | None, prefix: str = "") -> "nn.Module":
    """Loads a bundle's weights, strictly: MONAI's own loader leaves a network untrained when they do not fit.

    With a `prefix`, `network` is the part of the bundle's network whose weights' names start so.
    """
    import torch  # here, so that listing and packing bundles need not wait for it

    if bundle is None:
        return network
    path = find_bundle(bundle if isinstance(bundle, Path) else str(bundle)) / WEIGHTS
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing, so {path.parents[1]} is not a trained model.")
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        network.load_state_dict({name.removeprefix(prefix): saved[name] for name in saved if name.startswith(prefix)})
    except Exception as error:  # torch raises half a dozen types for a damaged file
        raise ValueError(f"{path} does not hold weights for the network in its config: {error}") from error
    if not all(weight.isfinite().all() for weight in network.parameters()):
        raise ValueError(f"{path} holds weights that are not finite.")
    return network
