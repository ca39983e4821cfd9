"""The report's pictures as matplotlib figures. They need no display, and a notebook shows the one that is returned."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, LogNorm, to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image as Picture

from adawarp_monai.registration.result import Result
from adawarp_monai.report.layers import BLUE, COLOURS, JACOBIAN_COLOURS, JACOBIAN_REACH, ORANGE, RED, Layer, Pictures
from adawarp_monai.report.planes import Plane

_SQUARE = 40  # pixels
_SIDES = (
    (0.02, 0.5, "left", "center"),
    (0.98, 0.5, "right", "center"),
    (0.5, 0.98, "center", "top"),
    (0.5, 0.02, "center", "bottom"),
)
_STYLES = ("o-", "s--", "^-.", "D:")


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Notebooks otherwise draw a figure only once pyplot has been used."""
        self.savefig(stream := BytesIO(), format="png")
        return stream.getvalue()


def plot_comparison(result: Result, position: float = 0.5) -> Figure:
    """The fixed image, and the moving one before and after. `position` runs from 0 to 1 through the slices."""
    return _panels(result, position, {"Fixed": ["fixed"], "Before": ["before"], "After": ["after"]})


def plot_checkerboard(result: Result, position: float = 0.5) -> Figure:
    """Squares of the fixed and moving images in turn: edges run on unbroken where they agree."""
    return _panels(result, position, {"Before": ["fixed", "before"], "After": ["fixed", "after"]})


def plot_contours(result: Result, position: float = 0.5) -> Figure:
    """The fixed labels in blue and the moving ones in orange."""
    if result.fixed.labels is None and result.moving.labels is None:
        raise ValueError("Contours need labels: pass fixed_labels or moving_labels to register().")
    rows = {stage.title(): ["fixed", "labels_fixed", f"labels_{stage}"] for stage in ("before", "after")}
    return _panels(result, position, rows)


def plot_grid(result: Result, position: float = 0.5) -> Figure:
    """A square grid, warped as the moving image is but without the pre-alignment."""
    return _panels(result, position, {"Deformed grid": ["after", "grid"]})


def plot_jacobian(result: Result, position: float = 0.5) -> Figure:
    """det J, with folds in black."""
    figure = _panels(result, position, {"Jacobian": ["jacobian", "folds"]})
    colours = LinearSegmentedColormap.from_list("jacobian", JACOBIAN_COLOURS)
    scale = ScalarMappable(LogNorm(1 / JACOBIAN_REACH, JACOBIAN_REACH), colours)
    bar = figure.colorbar(scale, ax=figure.axes, label="det J (folds in black)", ticks=[0.5, 1, 2], format="%g")
    bar.minorticks_off()
    return figure


def plot_landmarks(result: Result) -> Figure:
    """Each landmark's error before and after."""
    if (scores := result.metrics["landmarks"]) is None:
        raise ValueError("Landmark errors need both fixed_points and moving_points in register().")
    figure, axes = _chart("Landmark", "Error (mm)")
    numbers = range(1, len(scores["by_point"]) + 1)
    for stage, marker, colour in (("before", "x", ORANGE), ("after", "o", BLUE)):
        errors = [point[f"mm_{stage}"] for point in scores["by_point"]]
        axes.plot(
            numbers, errors, marker, color=colour, markersize=4, label=stage.title(), rasterized=len(errors) > 300
        )
    axes.set_ylim(bottom=0)
    figure.legend(loc="outside right upper")
    return figure


def plot_curves(curves: Mapping[str, Sequence[float] | np.ndarray], quantity: str) -> Figure:
    """Named curves over a cine's frames, such as `Tracking.volumes` or `Tracking.strain`."""
    figure, axes = _chart("Frame", quantity)
    colours = (BLUE, RED, *COLOURS[3:5], *COLOURS[:2])
    lines = [
        axes.plot(range(1, len(values) + 1), values, _STYLES[n % 4], color=colours[n % 6], markersize=4)[0]
        for n, values in enumerate(curves.values())
    ]
    for text, name in zip(
        figure.legend(lines, ["-"] * len(lines), loc="outside right upper").texts, curves, strict=True
    ):
        text.set(text=name, parse_math=False)  # names may hold $ or start with _
    return figure


def _chart(across: str, up: str) -> tuple[Figure, Any]:
    figure = _Figure((7, 3), layout="constrained")
    axes = figure.add_subplot(xlabel=across, ylabel=up)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    return figure, axes


def _panels(result: Result, position: float, rows: dict[str, list[str]]) -> Figure:
    if not 0 <= position <= 1:
        raise ValueError(f"position must lie between 0 and 1, got {position}.")
    pictures = Pictures(result)
    planes = pictures.planes(max(result.field.grid.shape) - 1)
    figure = _Figure((3.6 * len(planes), 3.4 * len(rows)), layout="constrained")
    for plane, column in zip(planes, figure.subplots(len(rows), len(planes), squeeze=False).T, strict=True):
        index = round(position * (len(plane.numbers) - 1))
        layers = pictures.layers(plane.grid.window((index, 0, 0), (1, *plane.grid.shape[1:])))
        for axes, (title, names) in zip(column, rows.items(), strict=True):
            axes.imshow(_flatten([layers[name] for name in names if name in layers]))
            _annotate(axes, plane, f"{title}: {plane.name.lower()}, slice {plane.numbers[index]}")
    return figure


def _flatten(layers: list[Layer]) -> np.ndarray:
    """The first layer, under lines of colour or a checkerboard of a second image."""
    picture = np.asarray(Picture.fromarray(layers[0].pixels[0]).convert("RGB")) / 255
    for layer in layers[1:]:
        shares = layer.pixels[0, ..., None] / 255
        if layer.colour is None:
            picture = np.where((np.indices(shares.shape) // _SQUARE).sum(0) % 2, shares, picture)
        else:
            picture = picture + shares * (to_rgb(layer.colour) - picture)
    return picture.clip(0, 1)


def _annotate(axes: Any, plane: Plane, title: str) -> None:
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()
    for letters, (x, y, across, up) in zip(plane.sides, _SIDES, strict=True):
        box = {"facecolor": "black", "pad": 1, "linewidth": 0}
        axes.text(x, y, letters, ha=across, va=up, color="white", bbox=box, transform=axes.transAxes)
