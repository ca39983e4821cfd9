"""Invertible MONAI transforms that put a pair of images, their labels and fields on one grid."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, MapTransform
from monai.utils import MetaKeys, SpaceKeys, TraceKeys, ensure_tuple, fall_back_tuple
from torch import Tensor

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import RAS_TO_LPS, Grid
from adawarp_monai.geometry.resampling import resample
from adawarp_monai.ops.tensors import per_axis, plain
from adawarp_monai.transforms.metatensors import grid_of

Kind = Literal["image", "label", "field"]


class _PairTransform(InvertibleTransform):
    """Moves channel-first tensors to a grid that follows from the fixed image's."""

    def target_grid(self, fixed: Grid) -> Grid:
        raise NotImplementedError

    def __call__(self, fixed: Tensor, moving: Tensor, kind: Kind = "image") -> tuple[MetaTensor, MetaTensor]:  # type: ignore[override]
        grid = self.target_grid(grid_of(fixed))
        return self.move(fixed, grid, kind), self.move(moving, grid, kind)

    def move(self, tensor: Tensor, grid: Grid, kind: Kind) -> MetaTensor:
        result = _moved(tensor, grid, kind)
        history = {"shape": list(tensor.shape), "affine": grid_of(tensor).affine.tolist(), "kind": kind}
        self.push_transform(result, extra_info=history | {"mode": "bilinear"})  # `Invertd` may change the mode
        return result

    def inverse(self, data: MetaTensor, kind: Kind | None = None) -> MetaTensor:
        """Back on the original grid. Give `kind` for a prediction that borrowed an image's `applied_operations`."""
        data = data.clone()
        history = self.pop_transform(data)[TraceKeys.EXTRA_INFO]
        (channels, *shape), kind = (int(n) for n in history["shape"]), kind or history["kind"]
        if kind == "image" and channels != len(data) == len(shape):
            raise ValueError(
                f"A tensor of {len(data)} channels is being inverted as an image, which is wrong for a field. "
                "Put a field under the key 'field' and call the pipeline's own inverse(), or pass kind='field'."
            )
        kind = "label" if kind == "image" and history["mode"] == "nearest" else kind
        return _moved(data, Grid.of(shape, np.array(history["affine"], float)), kind)


class ResamplePair(_PairTransform):
    """Both images onto the fixed image's extent and axes, at `spacing` mm, or on its own grid if that is None."""

    def __init__(self, spacing: float | Sequence[float] | None = None) -> None:
        super().__init__()
        self.spacing = spacing

    def target_grid(self, fixed: Grid) -> Grid:
        if self.spacing is None:
            return fixed
        return fixed.with_spacing((*per_axis(self.spacing, fixed.spatial_dims, "spacing"), 1.0)[:3])


class CropOrPadPair(_PairTransform):
    """Both images to `spatial_size` voxels about the fixed image's centre, padded with zeros. -1 keeps an axis."""

    def __init__(self, spatial_size: int | Sequence[int]) -> None:
        super().__init__()
        self.spatial_size = spatial_size

    def target_grid(self, fixed: Grid) -> Grid:
        return fixed.centred((*fall_back_tuple(self.spatial_size, fixed.shape[: fixed.spatial_dims]), 1)[:3])


class _PairTransformd(MapTransform, InvertibleTransform):
    """`keys` are images, the fixed one first. Label and field keys are optional."""

    def __init__(
        self, transform: _PairTransform, keys: KeysCollection, label_keys: KeysCollection, field_keys: KeysCollection
    ) -> None:
        super().__init__(keys)
        self.transform = transform
        groups: dict[Kind, KeysCollection] = {"image": keys, "label": label_keys, "field": field_keys}
        self.kinds = {key: kind for kind, group in groups.items() for key in ensure_tuple(group)}

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        images = list(self.key_iterator(result))
        grid = self.transform.target_grid(grid_of(result[images[0]]))
        for key in self.kinds.keys() & result.keys():
            result[key] = self.transform.move(result[key], grid, self.kinds[key])
        return result

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """A field or label map made after this transform has no history, and follows the fixed image back."""
        result = dict(data)
        for key in self.kinds.keys() & data.keys():
            tensor = data[key]
            if not getattr(tensor, "applied_operations", None):
                fixed = data[self.keys[0]]
                tensor = MetaTensor(plain(tensor), meta=fixed.meta, applied_operations=fixed.applied_operations[-1:])
            result[key] = self.transform.inverse(tensor, self.kinds[key])
        return result


class ResamplePaird(_PairTransformd):
    """Dictionary form of `ResamplePair`."""

    def __init__(
        self,
        keys: KeysCollection = ("fixed", "moving"),
        spacing: float | Sequence[float] | None = None,
        label_keys: KeysCollection = ("fixed_label", "moving_label"),
        field_keys: KeysCollection = ("field",),
    ) -> None:
        super().__init__(ResamplePair(spacing), keys, label_keys, field_keys)


class CropOrPadPaird(_PairTransformd):
    """Dictionary form of `CropOrPadPair`."""

    def __init__(
        self,
        keys: KeysCollection = ("fixed", "moving"),
        *,
        spatial_size: int | Sequence[int],
        label_keys: KeysCollection = ("fixed_label", "moving_label"),
        field_keys: KeysCollection = ("field",),
    ) -> None:
        super().__init__(CropOrPadPair(spatial_size), keys, label_keys, field_keys)


def _moved(tensor: Tensor, grid: Grid, kind: Kind) -> MetaTensor:
    tensor = tensor if isinstance(tensor, MetaTensor) else MetaTensor(tensor)
    source, matrix = grid_of(tensor), grid.indices_in(grid_of(tensor))
    values = plain(tensor).reshape(1, -1, *source.shape)
    if kind == "field":
        moved = Field.of(plain(tensor), source).on(grid).squeezed()
    else:
        exact = kind == "label" or np.array_equal(matrix, matrix.round())  # a crop keeps values and type
        moved = resample(values, source, grid, mode="nearest" if exact else "linear", fill=0)
    result = MetaTensor(moved.reshape(-1, *grid.shape[: grid.spatial_dims]))
    result.copy_meta_from(tensor, copy_attr=True)
    in_lps = result.meta.get(MetaKeys.SPACE) == SpaceKeys.LPS
    result.affine = torch.as_tensor(RAS_TO_LPS @ grid.affine if in_lps else grid.affine)
    return result
