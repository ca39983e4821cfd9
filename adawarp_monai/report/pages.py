"""What every page shares: templates that escape all text, and pictures as data URLs."""

import base64
import functools
import warnings
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image as Picture

from adawarp_monai.io.atomic import staged_file
from adawarp_monai.report.layers import Layer

_OPACITIES = bytes((0, 85, 170, 255))


def write_page(path: str | PathLike[str], template: str, **content: Any) -> None:
    # A file name that is not valid Unicode must not cost the user the page.
    page = _templates().get_template(template).render(content).encode("utf-8", "replace")
    with staged_file(Path(path)) as staging:
        staging.write_bytes(page)


def layer_urls(layer: Layer) -> list[str]:
    """One picture for each slice."""
    return [_picture_url(pixels, layer.colour) for pixels in layer.pixels]


def figure_url(figure: Any) -> str:
    from matplotlib import rc_context

    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "adawarp"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with its own fonts
        figure.savefig(
            stream := BytesIO(), format="svg", dpi=150, metadata={"Date": None, "Creator": None, "Type": None}
        )
    return _url("svg+xml", stream)


def _picture_url(pixels: np.ndarray, colour: str | None) -> str:
    stream = BytesIO()
    if colour is None:
        Picture.fromarray(pixels).save(stream, "jpeg", quality=80)
        return _url("jpeg", stream)
    picture = Picture.fromarray(pixels >> 6)
    picture.putpalette(bytes.fromhex(colour[1:]) * len(_OPACITIES))
    picture.save(stream, "png", bits=2, transparency=_OPACITIES, compress_level=3)
    return _url("png", stream)


def _url(kind: str, stream: BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("adawarp_monai.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = lambda value, form=".2f": "\u2013" if value is None else format(value, form)
    environment.filters["file_name"] = lambda path: Path(path).name or path  # folders are often named after patients
    return environment
