"""Landmarks: CSV, elastix point sets and 3D Slicer markups."""

import copy
import json
import re
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from adawarp_monai.geometry.grid import RAS_TO_LPS, Grid
from adawarp_monai.io.errors import reading
from adawarp_monai.io.tables import Table, parse_table, write_rows

Space = Literal["voxel", "ras", "lps"]

_SUFFIXES = {"csv": ".csv", "elastix": ".txt", "fcsv": ".fcsv", "markups": ".mrk.json"}
_ELASTIX_SPACES: dict[str, Space] = {"index": "voxel", "point": "lps"}
_SLICER_SPACES: dict[str, Space] = {"0": "ras", "RAS": "ras", "1": "lps", "LPS": "lps"}


@dataclass(frozen=True, eq=False)
class Points:
    """`ras` is `(N, 3)` in RAS millimetres. The rest says how they came, so that they are written the same way."""

    ras: np.ndarray
    names: list[str]
    format: str
    space: Space
    dims: int
    document: Any

    def moved(self, ras: np.ndarray) -> "Points":
        return replace(self, ras=np.asarray(ras, np.float64).reshape(self.ras.shape))

    @property
    def suffix(self) -> str:
        return _SUFFIXES[self.format]

    def coordinates(self, grid: Grid | None = None) -> np.ndarray:
        """In the space that they came in. Voxel indices count on `grid`."""
        return _from_space(self.space, grid).to_indices(self.ras)[:, : self.dims]


def read_points(source: Any, image_grid: Grid | None = None, space: Space | None = None) -> Points:
    """From a file or an `(N, ndim)` array. `space` counts only where the file does not state its own."""
    if isinstance(source, Points):
        return source
    if space is not None and space not in get_args(Space):
        raise ValueError(f"The space of points is voxel, ras or lps, not {space!r}.")
    origin = Path(source) if isinstance(source, str | PathLike) else "the points"
    with reading(origin):
        points = _parse(origin.read_text("utf-8-sig"), space) if isinstance(origin, Path) else _of_array(source, space)
        values = np.zeros((len(points.ras), 3))
        values[:, : points.dims] = points.ras
        if not np.isfinite(values).all():
            raise ValueError("a coordinate is not finite")
        if image_grid is not None and points.dims < image_grid.spatial_dims:
            raise ValueError("each point has 2 coordinates, but the image is 3D")
        if image_grid is not None and image_grid.spatial_dims == 2:
            if np.ptp(values[:, 2]) > 1e-3:
                raise ValueError("the points differ in a third coordinate, but the image is 2D. Title the columns x, y")
            values[:, 2] = 0
        return replace(points, ras=_from_space(points.space, image_grid).to_world(values))


def write_points(path: Path, points: Points, grid: Grid | None = None) -> None:
    """In the format and space that they came in. `grid` is that of the image they now belong to."""
    values = points.coordinates(grid)
    if points.format == "markups":
        document = copy.deepcopy(points.document)
        for control, position in zip(_control_points(document), values, strict=True):
            control["position"] = position.tolist()
        path.write_text(json.dumps(document, indent=2, ensure_ascii=False), "utf-8")
    elif points.format == "elastix":
        kind = "index" if points.space == "voxel" else "point"
        np.savetxt(path, values, "%.6f", header=f"{kind}\n{len(values)}", comments="")
    else:
        preamble, table = points.document
        write_rows(path, [table.header] * bool(table.header) + table.with_coordinates(values), preamble)


def _from_space(space: Space, grid: Grid | None) -> Grid:
    """A grid whose indices are the coordinates of `space`."""
    if space != "voxel":
        return Grid((1, 1, 1), RAS_TO_LPS if space == "lps" else np.eye(4))
    if grid is None:
        raise ValueError("voxel indices need the image that they count on. Pass it as --image (image= in Python)")
    return grid


def _parse(text: str, space: Space | None) -> Points:
    """Points whose `ras` still holds the file's own coordinates."""
    lines, words = text.splitlines(), text.lower().split(maxsplit=2)
    if text.lstrip().startswith("{"):
        return _of_markups(json.loads(text))
    if "markups fiducial file" in text[:100].lower():
        system = re.search(r"CoordinateSystem\s*=\s*(\w+)", text)
        comments = "".join(f"{line}\n" for line in lines if line.startswith("#"))
        table = parse_table(["" if line.startswith("#") else line for line in lines], columns=(1, 2, 3))
        points = _of_table(table, "fcsv", _slicer_space(system[1] if system else "RAS"), comments)
        return replace(points, names=[row[11] if len(row) > 11 else row[0] for row in table.rows])
    if len(words) == 3 and words[0] in _ELASTIX_SPACES and words[1].isdigit():
        points = _of_table(parse_table(lines), "elastix", _ELASTIX_SPACES[words[0]])
        if len(points.ras) != int(words[1]):
            raise ValueError(f"it announces {words[1]} points but holds {len(points.ras)}")
        return points
    return _of_table(parse_table(lines), "csv", space)


def _of_table(table: Table, file_format: str, space: Space | None, preamble: str = "") -> Points:
    if space is None:
        raise ValueError(
            "it does not say what its coordinates are. Pass --space (space= in Python): "
            "voxel for indices from 0, or ras or lps for millimetres"
        )
    return Points(table.coordinates(), table.names(), file_format, space, len(table.columns), (preamble, table))


def _of_array(source: Any, space: Space | None) -> Points:
    values = np.asarray(source, np.float64)
    if values.ndim != 2 or values.shape[1] not in (2, 3) or not len(values):
        raise ValueError(f"expected an array of shape (N, 2) or (N, 3), got {values.shape}")
    rows = [[repr(value) for value in row] for row in values.tolist()]
    return _of_table(Table([], rows, list(range(values.shape[1]))), "csv", space)


def _of_markups(document: Any) -> Points:
    controls = _control_points(document)
    if not controls:
        raise ValueError("it holds no placed points")
    systems = {markup.get("coordinateSystem", "LPS") for markup in document["markups"]}
    if len(systems) > 1 or any("mm" not in markup.get("coordinateUnits", "mm") for markup in document["markups"]):
        raise ValueError("its markups must share one coordinate system, in millimetres")
    values = np.array([control["position"] for control in controls], np.float64).reshape(len(controls), 3)
    names = [str(control.get("label", "")) for control in controls]
    return Points(values, names, "markups", _slicer_space(systems.pop()), 3, document)


def _control_points(document: Any) -> list[dict[str, Any]]:
    controls = (control for markup in document["markups"] for control in markup.get("controlPoints", ()))
    return [control for control in controls if control.get("positionStatus", "defined") == "defined"]


def _slicer_space(system: str) -> Space:
    if system not in _SLICER_SPACES:
        raise ValueError(f"its coordinate system is {system}, where RAS or LPS is needed")
    return _SLICER_SPACES[system]
