"""A finished registration. Everything but the field is computed when first asked for."""

import json
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.transform import Transform
from adawarp_monai.io.atomic import staged_folder
from adawarp_monai.io.fields import write_field
from adawarp_monai.io.images import write_image
from adawarp_monai.io.itk_transforms import write_affine
from adawarp_monai.io.labels import Labels, write_labels
from adawarp_monai.io.points import Points, write_points
from adawarp_monai.registration.assessment import assess
from adawarp_monai.registration.densify import KeypointFit
from adawarp_monai.registration.inputs import Side
from adawarp_monai.registration.settings import Settings

OUTPUTS = (
    *(f"{name}.nii.gz" for name in ("warped", "field", "inverse_field", "jacobian", "valid", "warped_labels")),
    *(
        f"{side}_points_moved{suffix}"
        for side in ("fixed", "moving")
        for suffix in (".csv", ".txt", ".fcsv", ".mrk.json")
    ),
    *("affine.tfm", "warped_structures", "metrics.json", "report.html"),
)


@dataclass(frozen=True, eq=False)
class Result:
    """`field` is the whole transform on the fixed image's own grid: `warped(x) = moving(x + field(x))`."""

    fixed: Side
    moving: Side
    transform: Transform
    field: Field
    settings: Settings
    keypoint_fit: KeypointFit | None = None

    @property
    def affine(self) -> np.ndarray:
        """The pre-alignment, from fixed to moving points in RAS mm. `field` already includes it."""
        return self.transform.affine

    @cached_property
    def inverse_field(self) -> Field:
        """On the moving image's grid."""
        return self.transform.inverse_on(self.moving.image.grid, self.field.grid)

    @cached_property
    def warped(self) -> Image:
        image, fill = self.moving.image, self.settings.fill
        return self.field.warp(image, image.outside_value if fill is None else fill)

    @cached_property
    def valid(self) -> Image:
        """1 where the moving image had data."""
        image = self.moving.image
        return self.field.warp_labels(Image(np.isfinite(image.array).view(np.uint8), image.grid))

    @cached_property
    def jacobian(self) -> Image:
        """det J: the moving volume that each unit of fixed volume maps to. At or below 0, the field folds."""
        return self.field.jacobian()

    @cached_property
    def warped_labels(self) -> Labels | None:
        if (labels := self.moving.labels) is None:
            return None
        return Labels({name: self.field.warp_labels(part) for name, part in labels.maps.items()}, labels.structures)

    @cached_property
    def fixed_points_moved(self) -> Points | None:
        """The fixed landmarks, at their places in the moving image."""
        points = self.fixed.points
        return None if points is None else points.moved(self.field.map_points(points.ras))

    @cached_property
    def moving_points_moved(self) -> Points | None:
        """The moving landmarks, at their places in the fixed image."""
        points = self.moving.points
        return None if points is None else points.moved(self.field.unmap_points(points.ras))

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        return assess(self) | {"keypoints": self.keypoint_fit and self.keypoint_fit.figures(self.field)}

    def save(self, folder: str | PathLike[str], overwrite: bool = False) -> None:
        """Writes every output, or nothing. An earlier result is replaced only with `overwrite`."""
        inputs = self.fixed.paths + self.moving.paths + (self.keypoint_fit.keypoints.paths if self.keypoint_fit else ())
        with staged_folder(Path(folder), OUTPUTS, overwrite, inputs) as staging:
            self.write(staging)

    def write(self, folder: Path) -> None:
        """Writes into an empty folder, unguarded."""
        fixed, moving = self.fixed.image, self.moving.image
        write_field(folder / "field.nii.gz", self.field, fixed)
        write_field(folder / "inverse_field.nii.gz", self.inverse_field, moving)
        write_affine(folder / "affine.tfm", self.affine, fixed.grid.spatial_dims)
        for name in ("warped", "jacobian", "valid"):
            write_image(folder / f"{name}.nii.gz", getattr(self, name), fixed)
        if (labels := self.warped_labels) is not None:
            write_labels(folder / ("warped_structures" if labels.structures else "warped_labels.nii.gz"), labels, fixed)
        for name, grid in (("fixed_points_moved", moving.grid), ("moving_points_moved", fixed.grid)):
            if (points := getattr(self, name)) is not None:
                write_points(folder / f"{name}{points.suffix}", points, grid)
        (folder / "metrics.json").write_text(json.dumps(self.metrics, indent=2) + "\n", encoding="utf-8")
