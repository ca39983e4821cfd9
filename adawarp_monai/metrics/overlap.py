"""Agreement between two label maps, label by label. A label that neither map holds scores NaN."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from adawarp_monai.ops.kernels.distances import nearest_distances

_FEW_POINTS = 6000


def dice_by_label(first: np.ndarray, second: np.ndarray, labels: Sequence[float]) -> np.ndarray:
    """Dice in [0, 1] for each of `labels`."""
    either = (first != 0) | (second != 0) if 0 not in labels else np.ones(first.shape, bool)
    a, b = _numbered(first[either], labels), _numbered(second[either], labels)
    shared, sizes = (np.bincount(voxels, minlength=len(labels) + 1)[1:] for voxels in (a[a == b], np.append(a, b)))
    return np.divide(2 * shared, sizes, out=np.full(len(labels), np.nan), where=sizes > 0)


def hd95_by_label(
    first: np.ndarray, second: np.ndarray, labels: Sequence[float], spacing: Sequence[float]
) -> np.ndarray:
    """The larger of the two 95th-percentile distances between surface voxels, in the units of `spacing`.

    These are the values of MONAI's `HausdorffDistanceMetric`. A label that either map lacks scores NaN.
    """
    surfaces = []
    for label_map in (first, second):
        points, values = _surface(label_map)
        surfaces.append([points[values == label] * np.asarray(spacing) for label in labels])
    return np.array(
        [max(_directed(a, b), _directed(b, a)) if len(a) and len(b) else np.nan for a, b in zip(*surfaces, strict=True)]
    )


def _numbered(values: np.ndarray, labels: Sequence[float]) -> np.ndarray:
    """Each value's place in `labels`, counted from 1; 0 for any other value."""
    order = np.argsort(labels)
    place = order[np.searchsorted(labels, values, sorter=order).clip(max=len(labels) - 1)]
    return np.where(np.asarray(labels)[place] == values, place + 1, 0)


def _surface(label_map: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices and values of labelled voxels with a face on another value or on the image's edge."""
    box = (ndimage.find_objects((label_map != 0).view(np.uint8)) or [(slice(0, 1),) * label_map.ndim])[0]
    core = label_map[box]
    padded, exposed = np.pad(core, 1), np.zeros(core.shape, bool)
    for axis in range(core.ndim):
        for side in (slice(None, -2), slice(2, None)):
            exposed |= core != padded[tuple(side if other == axis else slice(1, -1) for other in range(core.ndim))]
    exposed &= core != 0
    return np.argwhere(exposed) + np.array([side.start for side in box]), core[exposed]


def _directed(points: np.ndarray, surface: np.ndarray) -> float:
    if points.shape[1] == 3 and len(surface) <= _FEW_POINTS:
        return float(np.percentile(nearest_distances(points, surface), 95))
    tree = KDTree(surface, leafsize=32, balanced_tree=False, compact_nodes=False)
    return float(np.percentile(tree.query(points)[0], 95))
