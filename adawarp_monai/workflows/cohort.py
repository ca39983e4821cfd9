"""Many pairs, from a list to an output folder that a later run continues."""

import gc
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any

from adawarp_monai.io.atomic import STAGING_PREFIX, check_output, staged_folder
from adawarp_monai.io.itk_transforms import read_affine
from adawarp_monai.networks.inference import pick_device
from adawarp_monai.registration.assessment import versions
from adawarp_monai.registration.pair import register
from adawarp_monai.registration.result import OUTPUTS
from adawarp_monai.registration.settings import Settings
from adawarp_monai.report.cohort import SUMMARIES, Row, summary_row, write_summaries
from adawarp_monai.workflows.cohort_cases import Case, is_learn2reg, read_cases
from adawarp_monai.workflows.cohort_progress import RECORD, digest, is_finished, record
from adawarp_monai.workflows.pair import paths_among, write_result
from adawarp_monai.workflows.ranks import ranks
from adawarp_monai.workflows.submission import submission_name, write_submission

_ERROR = "error.txt"
_OWNED = (*OUTPUTS, RECORD)


def register_cohort(
    pairs: str | PathLike[str],
    output: str | PathLike[str],
    *,
    split: str | None = None,
    learn2reg: bool = False,
    report: bool = True,
    overwrite: bool = False,
    log: Callable[[str], None] = print,
    **options: Any,
) -> list[Row]:
    """Registers every pair that is not finished yet, and returns the rows of `summary.csv`.

    Args:
        pairs: a CSV or a Learn2Reg JSON.
        output: the folder to write or to continue. Under `torchrun`, every process must see the same one.
        split: the list to take from a Learn2Reg JSON; by default, the validation pairs.
        learn2reg: also write each field in Learn2Reg's submission form.
        report: write each case's `report.html`.
        overwrite: redo finished cases too, and replace a summary that is not a cohort's.
        log: takes one line for each case.
        options: those of `register`, for every pair.
    """
    pairs, output = Path(pairs), Path(output)
    cases = read_cases(pairs, split)
    if is_learn2reg(pairs):
        options["space"] = options.get("space") or "voxel"
    inputs = paths_among(pairs, options.get("initial"), *(file for case in cases for file in case.files.values()))
    inputs = [path for path in inputs if Path(path).resolve().is_relative_to(output.resolve())]  # the few at risk
    check_output(output, SUMMARIES, overwrite or (output / "cases").is_dir(), inputs)
    recipe = _describe(options) | {"report": report, "learn2reg": learn2reg}
    with ranks() as group:
        options["device"] = options.get("device") or group.device
        cohort = _Cohort(output, options, recipe, inputs, overwrite)
        (output / "cases").mkdir(parents=True, exist_ok=True)
        share = {}
        for index in range(group.rank, len(cases), group.size):
            share[index], news = cohort.settle(cases[index])
            log(f"[{index + 1}/{len(cases)}] {cases[index].name}: {news}")
            gc.collect()  # a case's volumes must not wait for the collector's own time
        shares = group.gather(share)
        rows = [shares[index % group.size][index] for index in range(len(cases))]
        if group.rank == 0:
            write_summaries(output, pairs.name, rows)
    return rows


def _describe(options: dict[str, Any]) -> dict[str, Any]:
    """What every result depends on besides its own files. Whatever would fail every case fails here, once."""
    settings = Settings(**{field.name: options[field.name] for field in fields(Settings) if field.name in options})
    pick_device(settings.device)
    recipe = settings.describe() | {"space": options.get("space"), "version": versions()["adawarp-monai"]}
    del recipe["device"]
    recipe["fill"] = str(settings.fill)  # NaN would never equal its record
    if isinstance(settings.initial, str | PathLike) and str(settings.initial).lower() != "none":
        recipe["initial"] = read_affine(settings.initial).tolist()
    if settings.model is not None:
        from adawarp_monai.zoo.model import load_model  # MONAI takes seconds to import

        root = load_model(settings.model).root
        recipe["model"] = [digest(path) for path in (root / "models", *sorted(root.glob("**/inference.json")))]
    return recipe


@dataclass(frozen=True)
class _Cohort:
    output: Path
    options: dict[str, Any]
    recipe: dict[str, Any]
    inputs: list[str]
    overwrite: bool

    def settle(self, case: Case) -> tuple[Row, str]:
        """The case's row and a line of news, whatever goes wrong in it."""
        folder = self.output / "cases" / case.folder
        try:
            folder.mkdir(exist_ok=True)
            worked = self._complete(case, folder)
            (folder / _ERROR).unlink(missing_ok=True)
            row = summary_row(case.name, folder, case.files, json.loads((folder / "metrics.json").read_bytes()))
            return row, row["status"] if worked else f"{row['status']} (finished earlier)"
        except Exception as error:
            message = str(error) if isinstance(error, ValueError | OSError) else repr(error)
            if folder.is_dir():
                (folder / _ERROR).write_text(message + "\n", encoding="utf-8", errors="replace")
            return summary_row(case.name, folder, case.files, message), f"error: {message}"

    def _complete(self, case: Case, folder: Path) -> bool:
        """Whether there was work to do."""
        for side in ("fixed", "moving"):
            if side not in case.files:
                raise ValueError(f"Its row names no {side} image.")
        submitted = []
        if self.recipe["learn2reg"]:
            submitted = [self.output / "submission" / submission_name(case.files["fixed"], case.files["moving"])]
        recipe = self.recipe | {"files": {role: digest(path) for role, path in case.files.items()}}
        for leftover in folder.glob(f"{STAGING_PREFIX}*"):  # from a run that was killed
            shutil.rmtree(leftover, ignore_errors=True)
        if not self.overwrite and is_finished(folder, recipe, submitted):
            return False
        with staged_folder(folder, _OWNED, True, self.inputs) as staging:
            result = register(**case.files, **self.options, progress=False)  # type: ignore[arg-type]
            write_result(result, staging, self.recipe["report"])
            record(staging, recipe)
            for path in submitted:
                (folder / RECORD).unlink(missing_ok=True)  # the earlier result no longer matches its submission
                write_submission(path, result.field, result.moving.image.grid)
        return True
