"""Writing so that a reader, or a kill, never meets half a result."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

STAGING_PREFIX = ".adawarp-partial-"


@contextlib.contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yields a temporary path of the same name, which replaces `path` once the block ends without error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=path.parent))
    try:
        yield staging / path.name
        with (staging / path.name).open("rb+") as written:
            os.fsync(written.fileno())
        (staging / path.name).replace(path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextlib.contextmanager
def staged_folder(
    folder: Path, owned: Collection[str], overwrite: bool, inputs: Collection[str] = ()
) -> Iterator[Path]:
    """Yields a temporary folder, whose entries move into `folder` once the block ends without error.

    `owned` names all that such a result may hold: those left from an earlier result go, and the user's own files stay.
    """
    check_output(folder, owned, overwrite, inputs)
    anchor = _nearest_existing(folder)
    staging = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=anchor))
    new, old = staging / "new", staging / "old"
    try:
        new.mkdir()
        yield new
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            new.rename(folder)
            return
        old.mkdir()  # moving is instant and deleting is not, so the earlier result is deleted last
        for name in owned:
            if os.path.lexists(folder / name):
                (folder / name).rename(old / name)
        for entry in list(new.iterdir()):
            entry.rename(folder / entry.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def check_output(folder: Path, owned: Collection[str], overwrite: bool, inputs: Collection[str] = ()) -> None:
    """Raises unless `owned` can be written in `folder` without loss. Call it before long work."""
    anchor = _nearest_existing(folder)
    try:
        tempfile.TemporaryFile(dir=anchor).close()
    except OSError as error:
        raise OSError(f"Cannot write to {folder}: {anchor}: {error.strerror}.") from error
    earlier = [folder / name for name in owned if os.path.lexists(folder / name)]
    for path in earlier:
        if any(Path(source).resolve().is_relative_to(path.resolve()) for source in inputs):
            raise FileExistsError(f"{path} is an input and would be overwritten. Choose another output folder.")
    if earlier and not overwrite:
        raise FileExistsError(f"{earlier[0]} exists. To replace it, pass --overwrite (overwrite=True in Python).")


def _nearest_existing(path: Path) -> Path:
    return next(candidate for candidate in (path, *path.absolute().parents) if candidate.exists())
