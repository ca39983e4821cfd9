"""MONAI transforms that save a field as ITK reads it. MONAI's own writers put its vectors in the wrong frame."""

from collections.abc import Hashable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.data import FolderLayout
from monai.transforms import MapTransform, Transform
from torch import Tensor

from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.io import nifti
from adawarp_monai.io.atomic import staged_file
from adawarp_monai.io.fields import as_field, write_field
from adawarp_monai.io.images import origin_of


class SaveField(Transform):
    """Saves a field `(ndim, *spatial)` in voxels as `NAME_field.nii.gz`, and returns it unchanged.

    Geometry and `NAME` come from `fixed`, or else from the field's own `MetaTensor`. The arguments are `SaveImage`'s.
    """

    def __init__(
        self,
        output_dir: str | PathLike[str] = ".",
        output_postfix: str = "field",
        separate_folder: bool = False,
        data_root_dir: str | PathLike[str] = "",
    ) -> None:
        self.layout = FolderLayout(output_dir, output_postfix, ".nii.gz", separate_folder, False, data_root_dir)
        self.unnamed = 0

    def __call__(self, field: Tensor, fixed: Any = None) -> Tensor:
        placed = as_field(field, fixed)
        subject = str(origin_of(field if fixed is None else fixed, ""))
        like = Image(np.empty(0), placed.grid, header=_header_on(Path(subject), placed.grid))
        if not subject:
            subject, self.unnamed = str(self.unnamed), self.unnamed + 1
        with staged_file(Path(self.layout.filename(subject))) as path:
            write_field(path, placed, like)
        return field


class SaveFieldd(MapTransform):
    """Dictionary form of `SaveField`. `fixed_key` names the fixed image; None takes each field's own geometry."""

    def __init__(
        self,
        keys: KeysCollection = "field",
        fixed_key: Hashable | None = None,
        allow_missing_keys: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.fixed_key = fixed_key
        self.savers = {key: SaveField(**{"output_postfix": str(key), **options}) for key in self.keys}
        if len(self.keys) > 1 and "output_postfix" in options:
            raise ValueError("Several keys cannot share one output_postfix. Leave it out: each key is then its own.")

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        for key in self.key_iterator(data):
            self.savers[key](data[key], None if self.fixed_key is None else data[self.fixed_key])
        return dict(data)


def _header_on(path: Path, grid: Grid) -> Any:
    """The header of the fixed image's file, if the field still lies on that file's grid."""
    if not (nifti.is_nifti(path) and path.is_file()):
        return None
    header = nifti.read_header(path)
    return header if Grid.of(header.get_data_shape()[:3], nifti.itk_affine(header)).matches(grid) else None
