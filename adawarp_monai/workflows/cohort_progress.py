"""Knowing which of a cohort's cases are finished, by what went in and what came out."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

RECORD = "case.json"
_DETACHED_HEADERS = (".mhd", ".nhdr", ".hdr")


def digest(path: Path) -> str:
    """Of a folder, or of a file with any data beside a detached header. Unlike times, content survives a copy."""
    if path.is_dir():
        files = sorted(path.rglob("*"))
    elif path.suffix.lower() in _DETACHED_HEADERS and path.is_file():
        files = sorted(other for other in path.parent.iterdir() if other.name.startswith(f"{path.stem}."))
    else:
        files = [path]
    total = hashlib.sha256()
    for file in filter(Path.is_file, files):
        with file.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()


def record(staging: Path, recipe: Mapping[str, Any]) -> None:
    """Notes in a complete result what it was made from, and the size of each of its files."""
    sizes = {file.relative_to(staging).as_posix(): file.stat().st_size for file in staging.rglob("*") if file.is_file()}
    (staging / RECORD).write_text(json.dumps({"recipe": recipe, "sizes": sizes}, indent=2) + "\n", encoding="utf-8")


def is_finished(folder: Path, recipe: Mapping[str, Any], elsewhere: Iterable[Path]) -> bool:
    """Whether `folder` holds the whole result of `recipe`, and its outputs `elsewhere` exist."""
    try:
        noted = json.loads((folder / RECORD).read_bytes())
        whole = all((folder / name).stat().st_size == size for name, size in noted["sizes"].items())
        return whole and noted["recipe"] == recipe and all(path.is_file() for path in elsewhere)
    except (OSError, ValueError, KeyError):
        return False
