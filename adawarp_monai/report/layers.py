"""The pictures that pages and figures share. Only the slices on show are resampled, however large the scan."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.resampling import resample
from adawarp_monai.geometry.transform import moved
from adawarp_monai.io.labels import Labels
from adawarp_monai.ops.intensity import tissue_range
from adawarp_monai.registration.result import Result
from adawarp_monai.registration.scores import labelled, placed
from adawarp_monai.report.planes import Plane, planes

# Okabe and Ito's colours, which colour-blind readers can tell apart.
SKY, ORANGE, YELLOW, GREEN, PURPLE, BLUE, RED = COLOURS = (
    "#56b4e9",
    "#e69f00",
    "#f0e442",
    "#009e73",
    "#cc79a7",
    "#0072b2",
    "#d55e00",
)
FOLD = "#000000"
JACOBIAN_COLOURS = (BLUE, "#ffffff", RED)
JACOBIAN_REACH = 3.0  # the colours span 1/3 to 3
_GRID_CELLS = 28
_GAMMA = 0.8


@dataclass(frozen=True, eq=False)
class Layer:
    """Bytes `(slice, row, column)`: grey, RGB along one more axis, or the opacity of one `colour`."""

    pixels: np.ndarray
    colour: str | None = None


class Greys:
    """One image in grey, with the same window wherever it is seen from."""

    def __init__(self, image: Image, window: tuple[float, float] | None = None) -> None:
        self.image = image
        low, high = window or tissue_range(image.finite, 99.0)
        self.window = max(low, -1000.0) if window is None and image.is_ct else low, high

    def on(self, grid: Grid, field: Field | None = None) -> Layer:
        low, high = self.window
        shifts = None if field is None else field.tensor
        values = resample(self.image.finite, self.image.grid, grid, shifts, fill=low)
        return Layer(_bytes(((values[0, 0].numpy() - low) / ((high - low) or 1)).clip(0, 1) ** _GAMMA))


def outlines(maps: Iterable[np.ndarray], colour: str) -> Layer:
    """The rim of each label, just inside it."""
    rims = np.zeros((), bool)
    for labels in maps:
        padded = np.pad(labels, ((0, 0), (1, 1), (1, 1)), "edge")
        edge = (labels != padded[:, :-2, 1:-1]) | (labels != padded[:, 2:, 1:-1])
        edge |= (labels != padded[:, 1:-1, :-2]) | (labels != padded[:, 1:-1, 2:])
        rims = rims | (edge & (labels != 0))
    return Layer(rims * np.uint8(255), colour)


def grid_lines(field: Field, affine: np.ndarray) -> Layer:
    """A square grid, warped as the moving image is but without the pre-alignment `affine`."""
    grid = field.grid
    undo = grid.indices_in(moved(grid, affine))[1:3].astype(np.float32)
    reached = np.indices(grid.shape, np.float32) + np.nan_to_num(field.tensor[0].numpy())
    cell = max(grid.shape[1:]) / _GRID_CELLS
    opacity = np.zeros(grid.shape, np.float32)
    for row in undo:
        cells = (np.tensordot(row[:3], reached, 1) + row[3]) / cell
        down, across = np.gradient(cells, axis=(1, 2))
        pixels_away = np.abs(cells - np.rint(cells)) / np.sqrt(down**2 + across**2 + 1e-12)
        opacity = np.maximum(opacity, 1 - pixels_away)
    return Layer(_bytes(opacity), YELLOW)


def jacobian_colours(determinant: np.ndarray) -> Layer:
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in JACOBIAN_COLOURS]).T
    table = np.stack([np.interp(np.linspace(0, 2, 256), range(3), channel) for channel in stops], axis=1)
    reach = np.log(np.fmax(determinant, 1e-6)) / np.float32(np.log(JACOBIAN_REACH))
    return Layer(table.astype(np.uint8).take(_bytes(reach / 2 + 0.5), axis=0))


class Pictures:
    """A registration's layers by name, for any plane."""

    def __init__(self, result: Result) -> None:
        self.result = result
        self.fixed, self.moving = Greys(result.fixed.image), Greys(result.moving.image)
        if result.fixed.image.is_ct and result.moving.image.is_ct:
            self.moving.window = self.fixed.window

    def planes(self, count: int) -> list[Plane]:
        """Spread over the fixed labels, or else the fixed mask, or else the whole image."""
        side, grid = self.result.fixed, self.result.field.grid
        focus = side.labels or (None if side.mask is None else Labels({"mask": side.mask}))
        return planes(grid, None if focus is None else labelled(focus, grid), count)

    def layers(self, grid: Grid) -> dict[str, Layer]:
        result, field = self.result, self.result.field.on(grid).cpu()
        determinant = resample(result.jacobian.tensor, result.field.grid, grid, mode="nearest")[0, 0].numpy()
        layers = {
            "fixed": self.fixed.on(grid),
            "before": self.moving.on(grid),
            "after": self.moving.on(grid, field),
            "grid": grid_lines(field, result.affine),
            "jacobian": jacobian_colours(determinant),
            "folds": Layer(~(determinant > 0) * np.uint8(255), FOLD),
        }
        fixed, moving = (side.labels.maps.values() if side.labels else () for side in (result.fixed, result.moving))
        if fixed:
            layers["labels_fixed"] = outlines((placed(part, grid).array for part in fixed), SKY)
        if moving:
            layers["labels_before"] = outlines((placed(part, grid).array for part in moving), ORANGE)
            layers["labels_after"] = outlines((field.warp_labels(part).array for part in moving), ORANGE)
        return layers


def _bytes(shares: np.ndarray) -> np.ndarray:
    return (shares.clip(0, 1) * 255 + 0.5).astype(np.uint8)
