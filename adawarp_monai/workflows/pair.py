"""One pair, from files to an output folder."""

from os import PathLike
from pathlib import Path
from typing import Any

from adawarp_monai.io.atomic import check_output, staged_folder
from adawarp_monai.registration.pair import register
from adawarp_monai.registration.result import OUTPUTS, Result
from adawarp_monai.report.pair import write_report


def register_files(
    fixed: Any, moving: Any, output: Path, *, report: bool = True, overwrite: bool = False, **options: Any
) -> Result:
    """Writes every output, or nothing. `options` are those of `register`."""
    inputs = paths_among(fixed, moving, *options.values())
    check_output(output, OUTPUTS, overwrite, inputs)
    result = register(fixed, moving, **options)
    with staged_folder(output, OUTPUTS, overwrite, inputs) as staging:
        write_result(result, staging, report)
    return result


def write_result(result: Result, folder: Path, report: bool) -> None:
    """Writes into an empty folder, unguarded."""
    result.write(folder)
    if report:
        write_report(result, folder / "report.html")


def paths_among(*values: Any) -> list[str]:
    """The arguments that name a file or a folder."""
    return [str(value) for value in values if isinstance(value, str | PathLike) and Path(value).exists()]
