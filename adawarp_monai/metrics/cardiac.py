"""Volumes and strain of a beating heart."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import ndimage

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image


def volumes_ml(labels: Image, values: Iterable[int]) -> np.ndarray:
    """The volume of each of `values` in a label map."""
    voxel = abs(np.linalg.det(labels.grid.affine)) / 1000
    return voxel * np.array([np.count_nonzero(labels.array == value) for value in values])


def ventricular_function(volumes: np.ndarray, diastole: int, systole: int) -> dict[str, float]:
    """From one ventricle's volume in each frame. The two frames count from 0."""
    full, empty = float(volumes[diastole]), float(volumes[systole])
    return {
        "end_diastolic_volume_ml": full,
        "end_systolic_volume_ml": empty,
        "stroke_volume_ml": full - empty,
        "ejection_fraction_percent": 100 * (full - empty) / full if full else float("nan"),
    }


class Wall:
    """The myocardium of a short-axis stack, as material points in the frame where it was outlined.

    Only slices with a cavity count: the one given, or whatever the wall encloses. Its centre fixes their directions.
    """

    def __init__(self, myocardium: np.ndarray, grid: Grid, cavity: np.ndarray | None = None) -> None:
        self.axis = grid.slice_axis
        self.in_plane = [axis for axis in range(3) if axis != self.axis]
        # Millimetres along two perpendicular directions within a slice, from its two indices.
        self.to_mm = np.linalg.qr(grid.affine[:3, self.in_plane]).R
        wall = np.moveaxis(myocardium, self.axis, 0)
        inside = np.stack([ndimage.binary_fill_holes(ring) & ~ring for ring in wall])
        if cavity is not None:
            inside |= np.moveaxis(cavity, self.axis, 0)
        self.points = np.nonzero(wall & inside.any((1, 2), keepdims=True))
        if not len(self.points[0]):
            raise ValueError("the myocardium surrounds a cavity in no slice, so this is not a short-axis stack")

    def deform(self, field: Field) -> tuple[np.ndarray, np.ndarray]:
        """The points' positions `(N, 2)` and deformation gradients `(N, 2, 2)` within their slices, in mm.

        `field` has the outlined frame fixed. Motion through thick slices is too coarse to differentiate.
        """
        shifts = np.moveaxis(np.asarray(field)[0, self.in_plane], (0, 1 + self.axis), (-1, 0))
        slopes = np.stack([slope[self.points] for slope in np.gradient(shifts, axis=(1, 2))], axis=-1)
        positions = (np.transpose(self.points[1:]) + shifts[self.points]) @ self.to_mm.T
        return positions, np.eye(2) + self.to_mm @ slopes @ np.linalg.inv(self.to_mm)

    def strain(self, fields: Iterable[Field], diastole: int | None = None) -> dict[str, np.ndarray]:
        """Global radial and circumferential Lagrangian engineering strain, for each frame's field.

        It counts from frame `diastole`, by default the one in which the ring is widest.
        """
        states = [self.deform(field) for field in fields]
        if diastole is None:
            diastole = int(np.argmax([np.square(self._spokes(positions)).sum() for positions, _ in states]))
        positions, start = states[diastole]
        radial = self._spokes(positions, areas := np.linalg.det(start).clip(1e-6))
        radial /= np.linalg.norm(radial, axis=1, keepdims=True).clip(1e-9)
        directions = {"radial": radial, "circumferential": radial[:, ::-1] * (-1, 1)}
        back = np.linalg.pinv(start)
        return {
            name: _mean_stretch([gradient for _, gradient in states], back @ direction[:, :, None], areas) - 1
            for name, direction in directions.items()
        }

    def _spokes(self, positions: np.ndarray, areas: np.ndarray | float = 1.0) -> np.ndarray:
        """From the centre of each slice's ring to its points. A fitted circle is unmoved by a gap or a thick side."""
        spokes, weights = np.empty_like(positions), np.sqrt(np.broadcast_to(areas, len(positions)))[:, None]
        for index in np.unique(self.points[0]):
            ring = self.points[0] == index
            centred = positions[ring] - positions[ring].mean(0)
            terms = np.column_stack([2 * centred, np.ones(len(centred)), np.square(centred).sum(1)]) * weights[ring]
            spokes[ring] = centred - np.linalg.lstsq(terms[:, :3], terms[:, 3])[0][:2]
        return spokes


def _mean_stretch(gradients: Sequence[np.ndarray], fibres: np.ndarray, areas: np.ndarray) -> np.ndarray:
    return np.array([np.average(np.linalg.norm(part @ fibres, axis=(1, 2)), weights=areas) for part in gradients])
