"""Writing so that a reader, or a kill, never meets half a result."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_STAGING_PREFIX = ".adawarp-partial-"


@contextlib.contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yields a temporary path of the same name, which replaces `path` once the block ends without error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=path.parent))
    try:
        yield staging / path.name
        with (staging / path.name).open("rb+") as written:
            os.fsync(written.fileno())
        (staging / path.name).replace(path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
