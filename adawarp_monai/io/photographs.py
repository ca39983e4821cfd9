"""JPEG and PNG photographs and their masks, upright as a viewer shows them."""

import logging
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from adawarp_monai.io.errors import reading

logger = logging.getLogger(__name__)

MAX_PIXELS = 1 << 26  # 8192 x 8192; ISIC's largest have 30 million
_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png")
_OTHER_PICTURES = (".avif", ".bmp", ".dcm", ".dng", ".gif", ".heic", ".tif", ".tiff", ".webp")


def list_photographs(folder: Path) -> list[Path]:
    """Those directly in `folder`, by name. Hidden files, such as the `._` twins that macOS leaves, are passed over."""
    with reading(folder):
        files = sorted(path for path in folder.iterdir() if not path.name.startswith(".") and not path.is_dir())
    if others := [path for path in files if path.suffix.lower() in _OTHER_PICTURES]:
        logger.warning("Passing over %d pictures that are neither JPEG nor PNG, such as %s", len(others), others[0])
    if photographs := [path for path in files if path.suffix.lower() in _SUFFIXES]:
        return photographs
    raise FileNotFoundError(f"{folder} holds no JPEG or PNG file. Its subfolders are not searched.")


def mask_names(photographs: Sequence[Path]) -> list[str]:
    """`a.jpg` gives `a.png`. Where two would clash, on any file system, they keep their suffix: `a.jpg.png`."""
    uses = Counter(name.casefold() for path in photographs for name in (path.stem, path.name))
    return [f"{path.stem if uses[path.stem.casefold()] == 1 else path.name}.png" for path in photographs]


def read_photograph(path: Path, enough: int | None = None) -> tuple[Image.Image, tuple[int, int]]:
    """8-bit RGB, and the file's upright (width, height). A large JPEG is decoded at no less than `enough` a side."""
    with reading(path), _opened(path) as picture:
        turned = picture.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        size = (picture.height, picture.width) if turned else picture.size
        if enough:
            picture.draft(None, (enough, enough))
        return _as_rgb(ImageOps.exif_transpose(picture)), size


def read_mask(path: Path) -> Image.Image:
    """255 where the file is nearer its brightest value than black, so that 0 and 1 serve as well as 0 and 255."""
    with reading(path), _opened(path) as picture:
        upright = ImageOps.exif_transpose(picture)
        values = np.asarray(upright.convert("RGBA").convert("L") if upright.mode == "P" else upright.convert("I"))
    return as_picture(values > values.max() // 2)


def as_picture(mask: np.ndarray) -> Image.Image:
    return Image.fromarray(mask.astype(np.uint8) * 255)


def _opened(path: Path) -> Image.Image:
    too_large = f"it has over {MAX_PIXELS:,} pixels. Shrink it first"
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(path, formats=("JPEG", "PNG"))
    except UnidentifiedImageError:
        raise ValueError("it is damaged, or neither JPEG nor PNG") from None
    except Image.DecompressionBombError:
        raise ValueError(too_large) from None
    if picture.width * picture.height > MAX_PIXELS:
        picture.close()
        raise ValueError(too_large)
    return picture


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255. Cameras often fill only 12 of the bits
        values = np.asarray(picture)
        bits = next(bits for bits in (8, 12, 16) if int(values.max()) < 1 << bits)
        picture = Image.fromarray((values >> (bits - 8)).astype(np.uint8))
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    pixels = np.array(picture.convert("RGBA"))
    hidden = pixels[..., 3] == 0
    if hidden.any() and not hidden.all():  # what lies under them is arbitrary, and often as dark as a lesion
        pixels[hidden] = np.median(pixels[~hidden], axis=0)
    return Image.fromarray(pixels[..., :3])
