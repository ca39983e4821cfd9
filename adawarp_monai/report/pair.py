"""The page for one registration."""

from os import PathLike
from pathlib import Path

from adawarp_monai.io.atomic import check_output
from adawarp_monai.registration.result import Result
from adawarp_monai.report import layers
from adawarp_monai.report.pages import figure_url, layer_urls, write_page

_SLICES = 13


def write_report(result: Result, path: str | PathLike[str], overwrite: bool = False) -> None:
    """Writes one HTML file that works offline. An earlier file is replaced only with `overwrite`."""
    check_output(Path(path).parent, [Path(path).name], overwrite, result.fixed.paths + result.moving.paths)
    pictures = layers.Pictures(result)
    planes = pictures.planes(_SLICES)
    urls = [{name: layer_urls(layer) for name, layer in pictures.layers(plane.grid).items()} for plane in planes]
    chart = None
    if result.metrics["landmarks"] is not None:
        from adawarp_monai.report.figures import plot_landmarks  # matplotlib is slow to import

        chart = figure_url(plot_landmarks(result))
    write_page(
        path,
        "pair.html",
        fixed=result.fixed.image,
        moving=result.moving.image,
        metrics=result.metrics,
        planes=planes,
        urls=urls,
        chart=chart,
        colours=layers,
    )
