"""Tables of coordinates, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

_NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_AXES = ("xyz", "ijk", "ras", "lps")
_SUMMARIES = ("total", "sum", "mean", "average")
_NAME_COLUMNS = ("label", "name", "landmark", "id")


@dataclass(frozen=True)
class Table:
    """`rows` are the points, whose coordinates stand in `columns`. The other cells are carried along."""

    header: list[str]
    rows: list[list[str]]
    columns: list[int]

    def coordinates(self) -> np.ndarray:
        cells = [[row[column] for column in self.columns] for row in self.rows]
        return np.array([[float(c.replace(",", ".").replace("\u2212", "-")) for c in row] for row in cells])

    def names(self) -> list[str]:
        titles = [title.lower() for title in self.header]
        named = [titles.index(title) for title in _NAME_COLUMNS if title in titles]
        named += [i for i, cell in enumerate(self.rows[0]) if cell and not _NUMBER.fullmatch(cell)]
        return [row[named[0]] if named and named[0] < len(row) else "" for row in self.rows]

    def with_coordinates(self, values: np.ndarray) -> list[list[str]]:
        rows = [list(row) for row in self.rows]
        for row, point in zip(rows, values, strict=True):
            for column, value in zip(self.columns, point, strict=True):
                row[column] = f"{value:.6f}"
        return rows


def parse_table(lines: Sequence[str], columns: Sequence[int] | None = None) -> Table:
    """Finds the separator, the header and the coordinate columns, unless the format fixes `columns`."""
    numbered = max((_split(lines, mark) for mark in (";\t, " if columns is None else ",")), key=_count_numbers)
    header: list[str] = []
    while numbered and _is_heading(numbered[0][1], width=len(numbered[-1][1])):
        cells = numbered.pop(0)[1]
        header = cells if _axis_columns(cells) or not _axis_columns(header) else header
    numbered = [(line, row) for line, row in numbered if row != header and not row[0].startswith("# ")]
    if not numbered:
        raise ValueError("it holds no points")
    columns = list(columns or _axis_columns(header) or _numeric_columns(numbered))
    for line, row in numbered:
        if row[0].lower() in _SUMMARIES:
            raise ValueError(f"line {line} is a summary ({row[0]!r}), not a point. Remove it")
        for cell in (row[column] if column < len(row) else "" for column in columns):
            if not _NUMBER.fullmatch(cell):
                raise ValueError(f"line {line} has {cell!r} where a coordinate is needed")
    marks = {mark for _, row in numbered for column in columns for mark in ".," if mark in row[column]}
    if len(marks) > 1:
        raise ValueError("its coordinates mix decimal points and commas. Write them without thousands separators")
    return Table(header, [row for _, row in numbered], columns)


def write_rows(path: Path, rows: Iterable[Sequence[object]], preamble: str = "") -> None:
    """Writes a CSV in which text stays text: a spreadsheet takes no cell for a formula."""
    with path.open("w", encoding="utf-8", newline="") as stream:
        stream.write(preamble)
        csv.writer(stream, lineterminator="\n").writerows([_inert(str(cell)) for cell in row] for row in rows)


def _inert(cell: str) -> str:
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(cell) else cell


def _split(lines: Sequence[str], mark: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader((" ".join(line.split()) if mark == " " else line for line in lines), delimiter=mark)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    return [(line, row) for line, row in rows if any(row)]


def _count_numbers(numbered: list[tuple[int, list[str]]]) -> int:
    """Numbers in rows with more than one. A lone number belongs to a title."""
    counts = (sum(bool(_NUMBER.fullmatch(cell)) for cell in row) for _, row in numbered)
    return sum(count for count in counts if count > 1)


def _is_heading(row: list[str], width: int) -> bool:
    """A title may hold one number, unless it is shaped like a point that lacks the others."""
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in row)
    return numbers == 0 or (numbers == 1 and len(row) != width)


def _axis_columns(header: list[str]) -> list[int]:
    """Columns titled like `x`, `X (mm)` or `pos_x`."""
    words = [re.findall("[a-z]+", title.lower()) for title in header]
    for axes in _AXES:
        found = [[column for column, title in enumerate(words) if axis in title] for axis in axes]
        if found[0] and found[1]:
            if max(map(len, found)) > 1:
                raise ValueError(f"its header {header} names several sets of coordinates. Keep one set a file")
            return [matches[0] for matches in found if matches]
    return []


def _numeric_columns(numbered: list[tuple[int, list[str]]]) -> list[int]:
    columns = sorted({i for _, row in numbered for i, cell in enumerate(row) if _NUMBER.fullmatch(cell)})
    if len(columns) > 3:
        raise ValueError(f"it has {len(columns)} columns of numbers. Add a header line that names x, y and z")
    return columns
