"""A cohort's list of pairs: a CSV as spreadsheets save it, or a Learn2Reg JSON."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from adawarp_monai.io.errors import reading
from adawarp_monai.io.labels import structure_files

_SIDES = ("fixed", "moving")
COLUMNS = tuple(side + part for part in ("", "_mask", "_labels", "_points", "_keypoints") for side in _SIDES)
_NAME_TITLES = ("name", "case", "case_id", "id")
_SUBJECT_TITLES = ("subject", "subject_id", "patient", "patient_id", "patientid", "participant", "participant_id")
_SIDE_SUBJECTS = tuple(f"{side}_subject" for side in _SIDES)
_PARTS = {"image": "", "masks": "_mask", "label": "_labels", "landmarks": "_points"}
_LEARN2REG_PARTS = {"mask": "_mask", "label": "_labels", "keypoints": "_points", "landmarks": "_points"}


@dataclass(frozen=True)
class Case:
    """`files` are arguments of `register`. `folder` is `name`, made fit for any file system and unlike the others.

    `subjects` says whose each side is, where the list does.
    """

    name: str
    folder: str
    files: dict[str, Path]
    subjects: dict[str, str]


def is_learn2reg(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_cases(path: Path, split: str | None = None) -> list[Case]:
    """Paths count from the list's own folder. `split` picks a Learn2Reg list, by default the validation pairs."""
    with reading(path):
        text = path.read_text("utf-8-sig")
        if split is not None and not is_learn2reg(path):
            raise ValueError("only a Learn2Reg JSON has splits. Leave out --split")
        rows = list(_learn2reg_rows(json.loads(text), split, path.parent) if is_learn2reg(path) else _csv_rows(text))
        if not rows:
            raise ValueError("it lists no pairs")
    # Names come from the files and not from the row numbers, so that a list can be sorted or extended between runs.
    names = [row.get("name") or _name(row, whole=False) for row in rows]
    counts = Counter(names)
    names = [
        n if counts[n] == 1 or "name" in row else _name(row, whole=True) for n, row in zip(names, rows, strict=True)
    ]
    return [
        Case(
            name,
            file.removesuffix(".nii.gz"),
            {key: _locate(row[key], path.parent) for key in COLUMNS if key in row},
            {side: subject for side in _SIDES if (subject := row.get(f"{side}_subject") or row.get("subject"))},
        )
        for name, file, row in zip(names, structure_files(names), rows, strict=True)
    ]


def _csv_rows(text: str) -> Iterator[dict[str, str]]:
    """The separator is the one that gives a header, and whatever stands above the header is a title."""
    for mark in ",;\t":
        rows = csv.reader(text.splitlines(keepends=True), delimiter=mark, skipinitialspace=True)
        if header := next((row for row in rows if set(_SIDES) <= set(map(_column, row))), None):
            break
    else:
        raise ValueError("it has no header line with the columns fixed and moving")
    titles = list(map(_column, header))
    for cell, title in zip(header, titles, strict=True):
        if title.startswith(_SIDES) and (title not in COLUMNS + _SIDE_SUBJECTS or titles.count(title) > 1):
            raise ValueError(f"its column {cell!r} is repeated or unknown. Those with files are {', '.join(COLUMNS)}")
    wanted = {key: key for key in COLUMNS + _SIDE_SUBJECTS} | {
        names[0]: next((title for title in names if title in titles), "") for names in (_NAME_TITLES, _SUBJECT_TITLES)
    }
    for row in rows:
        if any(map(str.strip, row[len(header) :])):
            raise ValueError(f"line {rows.line_num} has more cells than the header. Quote paths that hold {mark!r}")
        cells = {title: cell.strip() for title, cell in zip(titles, row, strict=False) if cell.strip()}
        found = {key: cells[title] for key, title in wanted.items() if title and title in cells}
        if found.keys() - {"subject", *_SIDE_SUBJECTS} and row != header:
            yield found


def _column(title: str) -> str:
    """Titles like "Fixed Label" name the same column as fixed_labels."""
    words = re.findall(r"[^\W_]+", title.lower())
    if len(words) == 2 and words[0] in _SIDES and words[1] in _PARTS:
        return words[0] + _PARTS[words[1]]
    return "_".join(words)


def _learn2reg_rows(document: Any, split: str | None, root: Path) -> Iterator[dict[str, str]]:
    """With the masks, labels and landmarks that are there: the test sets withhold some that they name."""
    lists = (
        {key: value for key, value in document.items() if isinstance(value, list)} if isinstance(document, dict) else {}
    )
    splits = [key for key, value in lists.items() if value and isinstance(value[0], dict) and "fixed" in value[0]]
    split = split or ("eval_pairs" if "eval_pairs" in splits else "registration_val")
    if split not in splits:
        raise ValueError(f"it has no pairs under {split!r}. The lists for --split are: {', '.join(splits) or 'none'}")
    scans = {PurePath(scan["image"]): scan for key in ("training", "test") for scan in lists.get(key, ())}
    for pair in lists[split]:
        row = {side: pair[side] for side in _SIDES}
        for side in _SIDES:
            scan = scans.get(PurePath(pair[side]), {})
            for key, part in _LEARN2REG_PARTS.items():
                file = scan.get(key, "")
                file = file.replace(".nii.gz", ".csv") if part == "_points" else file  # misnamed in NLST's list
                if (root / file).is_file():
                    row[side + part] = file
        yield row


def _name(row: dict[str, str], whole: bool) -> str:
    paths = (PurePath(row.get(side, "").replace("\\", "/")) for side in _SIDES)
    stems = ("_".join(path.parts[-3:]) if whole else path.name for path in paths)
    return "__".join(re.sub(r"\.[a-z]{3,4}(\.gz)?$", "", stem, flags=re.IGNORECASE) for stem in stems)


def _locate(cell: str, root: Path) -> Path:
    return root / Path(cell.replace("\\", "/")).expanduser()  # lists written on Windows
