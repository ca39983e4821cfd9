"""Moving an image, labels or points through a chain of transforms."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.io.atomic import check_output, staged_folder
from adawarp_monai.io.chains import Chain
from adawarp_monai.io.images import ImageSource, read_image, write_image
from adawarp_monai.io.labels import Labels, read_labels, structure_files, write_labels
from adawarp_monai.io.nifti import is_nifti
from adawarp_monai.io.points import Points, Space, read_points, write_points

Kind = Literal["image", "labels", "points"]
Side = Literal["fixed", "moving"]


def apply_transforms(
    source: Any,
    transforms: Any,
    kind: Kind = "image",
    output: str | PathLike[str] | None = None,
    *,
    reference: ImageSource = None,
    belongs_to: Side | None = None,
    space: Space | None = None,
    image: ImageSource = None,
    fill: float | None = None,
    overwrite: bool = False,
) -> Image | Labels | Points:
    """Moves `source` from the image it belongs to onto the other one, and writes it if `output` is given.

    Args:
        source: an image or RTDOSE, a label map or RTSTRUCT, or points, as `kind` says.
        transforms: one transform, or a list from the fixed image to the moving one: files, `Field`s or RAS matrices.
        reference: the image on the other side, whose grid the result takes. The default is the first field's grid.
        belongs_to: the image that `source` belongs to. Points need it; otherwise the default is "moving".
        space: what the coordinates of points are, where their file does not say.
        image: the image that `source` belongs to, for voxel indices or to draw an RTSTRUCT on.
        fill: the value outside an image. The default is zero, or air for CT.
    """
    transforms = list(transforms) if isinstance(transforms, list | tuple) else [transforms]
    _check_options(kind, transforms, belongs_to, space, fill)
    inputs = [str(path) for path in (source, *transforms, reference, image) if isinstance(path, str | PathLike)]
    chain = Chain.read(transforms)
    own = None if image is None else read_image(image)
    other = None if reference is None else read_image(reference, "reference")

    def save(name: Path, write: Callable[[Path], None]) -> None:
        with staged_folder(name.parent, [name.name], overwrite, inputs) as staging:
            write(staging / name.name)

    if kind == "points":
        points, grid = _move_points(source, chain, belongs_to == "moving", space, own, other)
        if output is not None:
            save(_checked_points_file(output, points), lambda path: write_points(path, points, grid))
        return points

    labels = read_labels(source, own) if kind == "labels" else Labels({"image": read_image(source)})
    if output is not None and labels.structures:
        check_output(Path(output), structure_files(labels.maps), overwrite, inputs)
    elif output is not None:
        if not is_nifti(_checked_file(output)):
            raise ValueError(f"Cannot write {output}: images are written as NIfTI, so end it in .nii.gz or .nii.")
        check_output(Path(output).parent, [Path(output).name], overwrite, inputs)
    field, target = _resampling(chain.inverse() if belongs_to == "fixed" else chain, other, labels)
    moved = {
        name: replace(field.warp_labels(one) if kind == "labels" else _warp(field, one, fill), header=target.header)
        for name, one in labels.maps.items()
    }
    result = Labels(moved, labels.structures)
    if output is not None and labels.structures:
        with staged_folder(Path(output), structure_files(moved), overwrite, inputs) as folder:
            write_labels(folder, result)
    elif output is not None:
        save(Path(output), lambda path: write_image(path, *moved.values()))
    return result if kind == "labels" else moved["image"]


def _check_options(
    kind: Kind, transforms: Sequence[Any], belongs_to: Side | None, space: Space | None, fill: float | None
) -> None:
    if kind not in get_args(Kind):
        raise ValueError(f"The kind is image, labels or points, not {kind!r}.")
    if not transforms:
        raise ValueError("Pass at least one transform.")
    if belongs_to not in get_args(Side) and (belongs_to is not None or kind == "points"):
        raise ValueError(
            "Say which image the input belongs to: --belongs-to fixed or --belongs-to moving (belongs_to= in Python)."
        )
    if fill is not None and kind != "image":
        raise ValueError(f"--fill is for images, not for {kind}.")
    if space is not None and kind != "points":
        raise ValueError("--space is for points. Images and labels state their own geometry.")


def _checked_file(output: str | PathLike[str]) -> Path:
    if Path(output).is_dir():
        raise IsADirectoryError(f"Cannot write {output}: it is a folder. Name a file.")
    return Path(output)


def _checked_points_file(output: str | PathLike[str], points: Points) -> Path:
    suffixes = {Path(output).suffix.lower(), Path(f"points{points.suffix}").suffix}
    if len(suffixes) > 1 and suffixes & {".json", ".fcsv"}:  # 3D Slicer goes by the suffix
        raise ValueError(f"Cannot write {output}: points keep their format, so end it in {points.suffix}.")
    return _checked_file(output)


def _resampling(chain: Chain, reference: Image | None, inputs: Labels) -> tuple[Field, Image]:
    if reference is None:
        if not chain.deformations:
            raise ValueError("An affine transform has no grid. Pass --reference, the image to resample onto.")
        reference = chain.deformations[0].domain
    for image in (reference, *inputs.maps.values()):
        chain.check_dims(image.grid.spatial_dims, image.name)
    return chain.field_on(reference.grid), reference


def _warp(field: Field, image: Image, fill: float | None) -> Image:
    if image.has_gaps and not np.isfinite(image.array).any():
        raise ValueError(f"{image.name} has no finite voxel, so there is nothing to move.")
    return field.warp(image, image.outside_value if fill is None else fill)


def _move_points(
    source: Any, chain: Chain, backwards: bool, space: Space | None, own: Image | None, other: Image | None
) -> tuple[Points, Grid | None]:
    """The moved points, and the grid on which their voxel indices now count."""
    fixed = chain.deformations[0].domain if chain.deformations and chain.stages[0] is chain.deformations[0] else None
    own, other = (own, other or fixed) if backwards else (own or fixed, other)
    points = read_points(source, own.grid if own else None, space)
    if points.space == "voxel" and other is None:
        raise ValueError("Voxel indices need the image that they will count on. Pass it as --reference.")
    if points.dims == 2:
        chain.check_dims(2, "Each point")
    ras, covered = chain.carry(points.ras, backwards)
    name = source if isinstance(source, str | PathLike) else "the input"
    problem = f"{(~covered).sum()} of the {len(ras)} points in {name} lie where the field does not reach"
    if covered.mean() < 0.5:
        raise ValueError(f"{problem}. Check --belongs-to and --space.")
    if not covered.all():
        warnings.warn(
            f"{problem}, the first being number {covered.argmin() + 1}. Their places are estimates.", stacklevel=3
        )
    return points.moved(ras), other.grid if other else None
