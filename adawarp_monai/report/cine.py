"""The page for a tracked cine."""

from os import PathLike

import numpy as np

from adawarp_monai.registration.heartbeat import Tracking, cine_name
from adawarp_monai.registration.scores import placed
from adawarp_monai.report.figures import plot_curves
from adawarp_monai.report.layers import COLOURS, Greys, grid_lines, outlines
from adawarp_monai.report.pages import figure_url, layer_urls, write_page
from adawarp_monai.report.planes import Plane, plane

_FRAMES = 40
_MARGIN_MM = 30


def write_cine_report(tracking: Tracking, path: str | PathLike[str]) -> None:
    """Writes one HTML file that works offline, with the curves and an animation of up to three slices."""
    view, numbers = _view(tracking), tracking.numbers[:: -(-len(tracking.frames) // _FRAMES)]
    window = Greys(tracking.frames[tracking.reference - 1]).window
    named = list(tracking.values.items())[: len(COLOURS)]
    urls: dict[str, list[str]] = {}
    for number in numbers:
        layers = {
            "frame": Greys(tracking.frames[number - 1], window).on(view.grid),
            "grid": grid_lines(tracking.field(number).on(view.grid).cpu(), np.eye(4)),
        }
        if named:
            labels = placed(tracking.labels[number - 1], view.grid).array
            layers |= {f"label{n}": outlines([labels == value], COLOURS[n]) for n, (_, value) in enumerate(named)}
        for name, layer in layers.items():
            for index, url in enumerate(layer_urls(layer)):
                urls.setdefault(f"{name}-{index}", []).append(url)
    curves = {"Volume (mL)": tracking.volumes, "Strain (%)": {n: 100 * curve for n, curve in tracking.strain.items()}}
    write_page(
        path,
        "cine.html",
        name=cine_name(tracking.frames),
        image=tracking.frames[0],
        metrics=tracking.metrics,
        plane=view,
        numbers=numbers,
        urls=[urls],
        legend=[(name, colour) for (name, _), colour in zip(named, COLOURS, strict=False)],
        charts={title: figure_url(plot_curves(lines, title)) for title, lines in curves.items() if lines},
    )


def _view(tracking: Tracking) -> Plane:
    """The scan's own slices at the quarters of the labels, cropped around them."""
    grid, axis = tracking.frames[0].grid, tracking.frames[0].grid.slice_axis
    first, last = np.zeros(3, int), np.array(grid.shape) - 1
    if tracking.outline is not None:
        voxels = np.argwhere(tracking.outline.array)
        margin = np.where(np.arange(3) == axis, 0, _MARGIN_MM / grid.spacing).astype(int)
        first, last = np.maximum(first, voxels.min(0) - margin), np.minimum(last, voxels.max(0) + margin)
    middle, step = int(first[axis] + last[axis]) // 2, int(last[axis] - first[axis] + 2) // 4
    slices = range(middle - step, middle + step + 1, max(step, 1))
    first[axis], last[axis] = 0, grid.shape[axis] - 1
    return plane(grid.window(first.tolist(), (last - first + 1).tolist()), axis, slices, pixels=256)
