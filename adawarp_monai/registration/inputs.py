"""Everything that a registration reads, checked before any long work starts."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

from adawarp_monai.geometry.image import Image
from adawarp_monai.io.images import read_image
from adawarp_monai.io.labels import Labels, read_labels
from adawarp_monai.io.points import Points, read_points

_LEAST_SIDE = 4


@dataclass(frozen=True, eq=False)
class Side:
    """One image of the pair, with what belongs to it. `paths` are the files that outputs must never replace."""

    image: Image
    mask: Image | None = None
    labels: Labels | None = None
    points: Points | None = None
    paths: tuple[str, ...] = ()

    @classmethod
    def read(cls, role: str, source: Any, mask: Any, labels: Any, points: Any, space: Any) -> "Side":
        image = read_image(source, f"the {role} image")
        low, high = image.finite.aminmax()
        if low == high:
            raise ValueError(f"{image.name} is blank: every voxel is {float(low):g}.")
        if sorted(image.grid.shape)[1] < _LEAST_SIDE:
            raise ValueError(f"{image.name} is too small to register: its shape is {image.grid.shape}.")
        region = None if mask is None else read_image(mask, f"the {role} mask")
        if region is not None and not region.finite.any():
            raise ValueError(f"The mask {region.name} is empty.")
        return cls(
            image,
            region,
            None if labels is None else read_labels(labels, image),
            None if points is None else read_points(points, image.grid, space),
            tuple(str(path) for path in (source, mask, labels, points) if isinstance(path, str | PathLike)),
        )


def check_pair(fixed: Side, moving: Side) -> None:
    a, b = fixed.image, moving.image
    if a.grid.spatial_dims != b.grid.spatial_dims:
        raise ValueError(
            f"{a.name} is {a.grid.spatial_dims}D and {b.name} is {b.grid.spatial_dims}D. Give two of a kind."
        )
    if fixed.points is not None and moving.points is not None and len(fixed.points.ras) != len(moving.points.ras):
        raise ValueError(
            f"{a.name} has {len(fixed.points.ras)} landmarks and {b.name} has {len(moving.points.ras)}. "
            "They must match one to one."
        )
