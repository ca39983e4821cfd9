"""What every reader shares: the size limit, and errors that name the file."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

MAX_VOXELS = 1 << 29  # 512 x 512 x 2048


def check_size(shape: Sequence[int], components: int = 1) -> None:
    """Call it on a header's shape, before memory is taken. A field may hold `components` values a voxel."""
    sizes = [int(n) for n in shape]
    if not sizes or min(sizes) < 1:
        raise ValueError(f"its header gives the impossible shape {describe_shape(sizes)}")
    if math.prod(sizes) > MAX_VOXELS * components:
        raise ValueError(
            f"its header claims {describe_shape(sizes)} voxels, over the limit of {MAX_VOXELS:,}. "
            "If that is its true size, crop or downsample it"
        )


def describe_shape(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


class UnreadableError(ValueError):
    """Its message names the file already."""


@contextlib.contextmanager
def reading(source: Path | str) -> Iterator[None]:
    """Turns whatever a parser raises on a bad file into a ValueError or OSError with the file's name and the cause."""
    if isinstance(source, Path) and not source.exists():
        raise FileNotFoundError(f"Cannot read {source}: there is no such file or folder.")
    try:
        yield
    except (UnreadableError, FileNotFoundError, ImportError, MemoryError):
        raise
    except Exception as error:
        raise UnreadableError(f"Cannot read {source}: {_cause(error).rstrip('.')}.") from error


def _cause(error: Exception) -> str:
    if isinstance(error, EOFError):
        return "it is truncated: the data ends before the header says it should"
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8 text. Save it as UTF-8"
    if isinstance(error, KeyError):
        return f"it lacks the entry {error}"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    if isinstance(error, RuntimeError):  # ITK starts with the line of its source that failed
        return " ".join(str(error).rpartition("ERROR:")[2].split("): ")[-1].split())
    return str(error) or type(error).__name__
