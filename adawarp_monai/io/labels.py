"""Label maps, and radiotherapy structures, which may overlap."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import PIL.Image
from pathvalidate import sanitize_filename

from adawarp_monai.geometry.image import Image
from adawarp_monai.io import rtstruct
from adawarp_monai.io.images import ImageSource, read_image, write_image


@dataclass(frozen=True, eq=False)
class Labels:
    """Either one label map, named "labels", or, with `structures`, one binary mask for each named structure."""

    maps: dict[str, Image]
    structures: bool = False


def read_labels(source: ImageSource, reference: Image | None = None) -> Labels:
    """A label map stays on its own grid. An RTSTRUCT's structures are drawn on `reference`, the image they outline,
    or without one each on a fine grid of its own.
    """
    if isinstance(source, Labels):
        return source
    if (path := rtstruct.find_structure_set(source)) is not None:
        return Labels(rtstruct.read_structures(path, reference), structures=True)
    image = read_image(source, "labels")
    if isinstance(source, str | PathLike) and Path(source).suffix.lower() in (".png", ".tif", ".tiff"):
        with PIL.Image.open(source) as picture:  # ITK gives a palette's colours, and the labels are its indices
            if picture.mode == "P" and image.grid.spatial_dims == 2:
                image = replace(image, array=np.array(picture).T[..., None])
    if image.array.dtype.kind == "f" and not np.array_equal(image.array, np.rint(image.array), equal_nan=True):
        raise ValueError(f"{image.name} is not a label map: it holds values that are not whole numbers.")
    if image.array.dtype.kind == "f":
        image = Image(np.nan_to_num(image.array, posinf=0, neginf=0), image.grid, image.name, image.header)
    return Labels({"labels": image})


def read_label_map(source: ImageSource) -> Image:
    """For uses that need one label for each voxel."""
    labels = read_labels(source)
    if labels.structures:
        raise ValueError(f"{source} is an RTSTRUCT, whose structures may overlap. Give a label map.")
    return labels.maps["labels"]


def write_labels(folder_or_file: Path, labels: Labels, like: Image | None = None) -> None:
    """A label map as one file; structures as a folder with one `NAME.nii.gz` for each."""
    if not labels.structures:
        write_image(folder_or_file, labels.maps["labels"], like)
        return
    folder_or_file.mkdir(parents=True, exist_ok=True)
    for file, mask in zip(structure_files(labels.maps), labels.maps.values(), strict=True):
        write_image(folder_or_file / file, mask, like)


def structure_files(names: Iterable[str]) -> list[str]:
    """File names that every system accepts, and that differ even where letter case does not count."""
    files: dict[str, str] = {}
    for name in names:
        stem = sanitize_filename(name, "_", max_len=100).lstrip(".-") or "structure"
        file, copy = f"{stem}.nii.gz", 1
        while file.casefold() in files:
            copy += 1
            file = f"{stem}_{copy}.nii.gz"
        files[file.casefold()] = file
    return list(files.values())
