"""A cohort's table and index page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from adawarp_monai.io.atomic import staged_file
from adawarp_monai.io.tables import write_rows
from adawarp_monai.registration.verdict import HEADLINES
from adawarp_monai.report.pages import write_page

Row = dict[str, Any]
SUMMARIES = ("summary.csv", "index.html")
_STATUSES = ("error", *HEADLINES)
_FIGURES = {
    "similarity_before": ("similarity", "before"),
    "similarity_after": ("similarity", "after"),
    **{score: ("labels", score) for score in ("dice_before", "dice_after", "hd95_mm_before", "hd95_mm_after")},
    "landmark_mm_before": ("landmarks", "mean_mm_before"),
    "landmark_mm_after": ("landmarks", "mean_mm_after"),
    "folded_share": ("folded_share",),
    "sd_log_jacobian": ("sd_log_jacobian",),
    "inverse_error_mm": ("inverse_error_mm", "mean"),
}


def summary_row(name: str, folder: Path, files: Mapping[str, Path], outcome: dict[str, Any] | str) -> Row:
    """From a case's metrics, or from the message of its error."""
    metrics = {"verdict": {"status": "error", "reasons": [outcome]}} if isinstance(outcome, str) else outcome
    row: Row = {"name": name, "status": metrics["verdict"]["status"]}
    for column, keys in _FIGURES.items():
        row[column] = metrics
        for key in keys:
            row[column] = row[column] and row[column].get(key)
    return row | {
        "reasons": " ".join(metrics["verdict"]["reasons"]),
        **{side: str(files.get(side, "")) for side in ("fixed", "moving")},
        "folder": f"cases/{folder.name}",
    }


def tally(rows: Sequence[Row]) -> str:
    counts = Counter(row["status"] for row in rows)
    return ", ".join(f"{counts[status]} {status}" for status in _STATUSES if counts[status])


def write_summaries(output: Path, title: str, rows: Sequence[Row]) -> None:
    """The table keeps the order of the list; the page puts the worst cases first."""
    with staged_file(output / "summary.csv") as staging:
        write_rows(staging, [list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)])
    worst_first = sorted(rows, key=_merit)
    links = [row["status"] != "error" and (output / row["folder"] / "report.html").is_file() for row in worst_first]
    write_page(output / "index.html", "cohort.html", name=title, rows=worst_first, links=links, tally=tally(rows))


def _cell(value: Any) -> str:
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else value


def _merit(row: Row) -> tuple[float, ...]:
    """By verdict, then by the most direct evidence that the case has."""
    dice = 1 if row["dice_after"] is None else row["dice_after"]
    return _STATUSES.index(row["status"]), dice, -(row["landmark_mm_after"] or 0), row["similarity_after"] or 0
