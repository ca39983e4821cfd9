"""What a bundle says of itself. Nothing here runs a config, or imports torch or MONAI."""

import json
import textwrap
from pathlib import Path

from adawarp_monai.training.weights import WEIGHTS, packaged_bundles

FORMAT_VERSION = 1


def config_folder(root: Path) -> Path:
    """`configs/` in the zoo's layout. A shipped bundle and a training run keep their configs at the top."""
    return root / "configs" if (root / "configs").is_dir() else root


def read_metadata(root: Path) -> dict:
    path = config_folder(root) / "metadata.json"
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing, so {root} is not a bundle or a training run.")
    try:
        metadata = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    found = metadata.get("format_version") if isinstance(metadata, dict) else None
    if found != FORMAT_VERSION:
        raise ValueError(f"{path} has format_version {found}; this release reads {FORMAT_VERSION}.")
    return metadata


def why_it_cannot_register(root: Path) -> str | None:
    """None for a registration model with weights."""
    if (kind := read_metadata(root).get("kind", "registration")) != "registration":
        return f"{root.name} is a {kind} model, and cannot register images."
    if not (root / WEIGHTS).is_file():
        lack = (
            f"{root.name} ships no weights" if root in packaged_bundles().values() else f"{root / WEIGHTS} is missing"
        )
        return (
            f"{lack}, so {root.name} is not a trained model. "
            f"Train it from {config_folder(root) / 'train.json'}, and give the run's folder as the model."
        )
    return None


def facts(root: Path) -> dict[str, str]:
    """What one needs to choose a model, by heading."""
    metadata, weights = read_metadata(root), root / WEIGHTS
    figures = [
        f"{name.replace('_', ' ')} {format(value, '.4g') if isinstance(value, float) else value}"
        for name, value in metadata.get("eval_metrics", {}).items()
    ]
    found = {
        "Anatomy": metadata.get("anatomy"),
        "Task": metadata.get("task"),
        "Weights": f"{weights.stat().st_size / 1e6:.1f} MB" if weights.is_file() else "none: a recipe to train",
        "Trained on": metadata.get("trained_on") if weights.is_file() else None,
        "Figures": ", ".join(figures),
        "Terms": metadata.get("copyright"),
    }
    return {heading: str(text) for heading, text in found.items() if text}


def describe(root: Path) -> str:
    rows = [
        textwrap.fill(text, 100, initial_indent=f"  {heading:<12}", subsequent_indent=" " * 14, break_on_hyphens=False)
        for heading, text in facts(root).items()
    ]
    return "\n".join([f"{root.resolve().name}: {read_metadata(root).get('name', '')}", *rows])
