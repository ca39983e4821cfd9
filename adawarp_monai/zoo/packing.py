"""A bundle or a training run as the zip that MONAI's model zoo and `monai.bundle.download` take."""

import hashlib
import io
import json
import re
import warnings
import zipfile
from importlib.metadata import distribution
from os import PathLike
from pathlib import Path

from adawarp_monai.io.atomic import check_output, staged_file
from adawarp_monai.io.errors import reading
from adawarp_monai.training.weights import WEIGHTS, find_bundle, packaged_bundles
from adawarp_monai.zoo.catalogue import config_folder, facts, read_metadata

_PREFIX = "adawarp_"
_INDEX = "model_info.json"
_CONFIGS = ("*.json", "*.conf", "experiments/*.json")
_LINK_OUT_OF_BUNDLE = re.compile(r"\[([^\]]*)\]\((?:\.\./){2,}([^)#]*)[^)]*\)")


def pack(
    model: str | PathLike[str],
    output: str | PathLike[str],
    name: str | None = None,
    url: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Writes `adawarp_NAME_vVERSION.zip`, its SHA-256 and its entry in `model_info.json`, and returns the zip's path.

    Args:
        model: a shipped bundle's name, or a bundle's or a run's folder.
        output: the folder to write to. Other entries of its `model_info.json` stay.
        name: by default, the folder's.
        url: of the folder in which the zip will be published. Without it, the entry names no source.
        overwrite: replace a zip of this name and version whose content differs.
    """
    root, output = find_bundle(model).resolve(), Path(output)
    name, version = _PREFIX + (name or root.name).removeprefix(_PREFIX), str(read_metadata(root).get("version", ""))
    if not re.fullmatch(r"[\w-]+", name, re.ASCII):
        raise ValueError(f"{name!r} cannot name a bundle. Give --name, of letters, digits, '_' and '-'.")
    if not re.fullmatch(r"\d[\w.+-]*", version, re.ASCII):
        raise ValueError(f"The metadata.json of {root} needs a version such as 0.1.0, not {version!r}.")
    if output.resolve() in (config_folder(root), root / "docs", root / "models"):
        raise ValueError(f"{output} holds the files to pack. Choose another output folder.")

    path, content = output / f"{name}_v{version}.zip", _zipped(name, _files(root, name))
    check_output(output, [path.name], overwrite or (path.is_file() and path.read_bytes() == content))
    index = _read_index(output / _INDEX)
    source = f"{url.rstrip('/')}/{path.name}" if url else index.get(path.stem, {}).get("source", "")
    index[path.stem] = {"checksum": hashlib.sha1(content).hexdigest(), "source": source}  # SHA-1 is the zoo's choice
    for file, data in {
        path.name: content,
        f"{path.name}.sha256": f"{hashlib.sha256(content).hexdigest()}  {path.name}\n".encode(),
        _INDEX: _json(dict(sorted(index.items()))),
    }.items():
        with staged_file(output / file) as staged:
            staged.write_bytes(data)
    return path


def _files(root: Path, name: str) -> dict[str, bytes]:
    """The bundle in the zoo's layout. A run's checkpoints, logs and caches stay behind."""

    def collect(folder: Path, into: str, *patterns: str) -> dict[str, bytes]:
        found = {path.relative_to(folder) for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
        visible = [path for path in found if not any(part.startswith(".") for part in path.parts)]
        return {f"{into}{path.as_posix()}": (folder / path).read_bytes() for path in visible}

    _check_weights(root)
    files = collect(config_folder(root), "configs/", *_CONFIGS) | collect(root, "", "models/*", "docs/**/*", "LICENSE")
    if "configs/train.json" in files:
        with reading(config_folder(root) / "train.json"):
            files["configs/train.json"] = _without_local_settings(files["configs/train.json"], name)
    with reading(str(root / "docs/README.md")):
        card = files["docs/README.md"].decode() if "docs/README.md" in files else _model_card(root, name)
    files["docs/README.md"] = _LINK_OUT_OF_BUNDLE.sub(r"\1 (`\2` in adawarp-monai)", card).encode()
    return {"LICENSE": _licence(root).encode()} | files


def _check_weights(root: Path) -> None:
    if (root / WEIGHTS).is_file():
        with reading(root / WEIGHTS), zipfile.ZipFile(root / WEIGHTS) as weights:  # torch saves a zip
            if weights.testzip():
                raise ValueError("it is damaged")
    elif root in [path.resolve() for path in packaged_bundles().values()]:
        warnings.warn(f"{root.name} has no weights, so its zip holds only a recipe to train.", stacklevel=4)
    else:
        raise FileNotFoundError(f"{root / WEIGHTS} is missing, so {root} is not a trained model.")


def _without_local_settings(content: bytes, name: str) -> bytes:
    """A run records its own machine's folders and device, which are private, and wrong anywhere else."""
    config = json.loads(content)
    neutral: dict[str, str | None] = dict.fromkeys(("dataset_dir", "cache_dir", "subject_pattern", "device"))
    neutral["output_dir"] = f"runs/{name.removeprefix(_PREFIX)}"
    neutral |= {
        key: None for key in ("initial_weights", "segmenter_weights") if config.get(key) not in packaged_bundles()
    }
    cleaned = {key: neutral.get(key, value) for key, value in config.items()}
    return content if cleaned == config else _json(cleaned)


def _model_card(root: Path, name: str) -> str:
    rows = "".join(f"- {heading}: {text}\n" for heading, text in facts(root).items())
    return f"# {name}\n\nA MONAI bundle. It needs the Python package adawarp-monai.\n\n{rows}"


def _licence(root: Path) -> str:
    terms = read_metadata(root).get("copyright", "Not stated")
    code = distribution("adawarp-monai").read_text("licenses/LICENSE")
    return f"Terms of this bundle's weights\n\n{terms}\n\nLicence of its configs\n\n{code}"


def _zipped(folder: str, files: dict[str, bytes]) -> bytes:
    """With no date or owner, and uncompressed, since compressors differ between machines and weights barely shrink."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for file, content in sorted(files.items()):
            entry = zipfile.ZipInfo(f"{folder}/{file}")
            entry.create_system, entry.external_attr = 3, 0o100644 << 16  # a plain Unix file, on Windows too
            archive.writestr(entry, content)
    return buffer.getvalue()


def _read_index(path: Path) -> dict[str, dict[str, str]]:
    if not path.exists():
        return {}
    with reading(path):
        index = json.loads(path.read_bytes())
        if not isinstance(index, dict) or not all(isinstance(entry, dict) for entry in index.values()):
            raise ValueError("it is not a table of bundles, each with its checksum and source")
    return index


def _json(content: dict) -> bytes:
    return (json.dumps(content, indent=4) + "\n").encode()
