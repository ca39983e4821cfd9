"""Which stages a registration runs, and the state that passes between them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.transform import Transform
from adawarp_monai.io.itk_transforms import read_affine
from adawarp_monai.networks.inference import pick_device
from adawarp_monai.registration import prealign
from adawarp_monai.registration.features import FeaturePair, mind_features
from adawarp_monai.registration.inputs import Side
from adawarp_monai.registration.refine import ALL_LEVELS, FINEST_LEVEL, refine
from adawarp_monai.registration.scan import Scan
from adawarp_monai.registration.search import search
from adawarp_monai.registration.settings import Settings

_CROSS_CONTRAST_CAUTION = 2  # edges that only one contrast shows would otherwise be bent onto others


class Stages:
    def __init__(self, fixed: Side, moving: Side, settings: Settings) -> None:
        self.sides, self.settings, self.device = (fixed, moving), settings, pick_device(settings.device)
        self.affine = _initial_affine(settings)
        self.deformation: Field | None = None
        self._same_contrast = False
        self._extractor = settings.features or mind_features
        self.model: Any = getattr(settings.features, "source_model", None)
        if settings.model is not None:
            # MONAI takes seconds to import, and only a model needs it.
            from adawarp_monai.registration.segmenter_features import SegmenterFeatures, has_segmenter
            from adawarp_monai.zoo.model import load_model

            self.model = load_model(settings.model)
            if settings.features is None and has_segmenter(self.model):
                self._extractor = SegmenterFeatures(self.model)
        if self.model is not None and not settings.force:
            for side in self.sides:
                self.model.check_scope(side.image)

    def plan(self) -> list[tuple[str, Callable[[], None]]]:
        settings = self.settings
        if settings.model is not None:
            return [("Predicting", self._predict), *[("Refining", self._refine)] * settings.refine]
        if settings.transform != "deformable":
            return [("Aligning", self._align)]
        alignment = [] if settings.already_aligned else [("Aligning", self._align)]
        return [*alignment, ("Searching", self._search), ("Refining", self._refine)]

    def transform(self) -> Transform:
        return Transform(self.affine, self.deformation)

    @cached_property
    def _scans(self) -> tuple[Scan, Scan]:
        def scan(side: Side) -> Scan:
            if not hasattr(self._extractor, "source_model"):
                return Scan.of(side.image, side.mask, self.device)
            steps = self._extractor.source_model.preprocessing
            return Scan.of(steps.reduce(side.image), side.mask, self.device, steps.window)

        return scan(self.sides[0]), scan(self.sides[1])

    @cached_property
    def _features(self) -> FeaturePair:
        fixed, moving = self._scans
        moving = moving.on(fixed.grid, self.affine)
        if not (fixed.weight * moving.weight).any():
            names = [side.image.name for side in self.sides]
            raise ValueError(f"{names[1]} does not overlap {names[0]}. Check the masks, and any initial transform.")
        return FeaturePair.of(fixed, moving, self._extractor)

    def _align(self) -> None:
        kind, start = self.settings.transform, None if self.settings.initial is None else self.affine
        self.affine = prealign.align(*self._scans, start, kind == "rigid", exact=kind != "deformable")

    def _predict(self) -> None:
        from adawarp_monai.registration.model_inputs import aligned_pair

        (fixed, moving), steps = self.sides, self.model.preprocessing
        start, masks = None if self.settings.initial is None else self.affine, (fixed.mask, moving.mask)
        self.affine, pair = aligned_pair(steps, fixed.image, moving.image, start, masks, self.settings.already_aligned)
        self.deformation = self.model.predict(pair.to(self.device), steps.working_grid(fixed.image.grid))

    def _search(self) -> None:
        self._try_intensities()
        self.deformation = search(self._features, self.settings.smoothness, self.settings.bilateral)

    def _refine(self) -> None:
        self._try_intensities()
        levels = ALL_LEVELS if self.settings.model is None else FINEST_LEVEL
        smoothness = self.settings.smoothness * (1 if self._same_contrast else _CROSS_CONTRAST_CAUTION)
        self.deformation = refine(self._features, self.deformation, smoothness, levels)

    def _try_intensities(self) -> None:
        self._same_contrast = self._same_contrast or self._features.add_intensities(self.deformation)


def _initial_affine(settings: Settings) -> np.ndarray:
    initial = settings.initial
    if initial is None or settings.already_aligned:
        return np.eye(4)
    if not isinstance(initial, np.ndarray):
        return read_affine(initial)
    if initial.shape != (4, 4) or not np.isfinite(initial).all() or abs(np.linalg.det(initial)) < 1e-9:
        raise ValueError(f"initial must be an invertible 4x4 matrix, got {initial.tolist()}.")
    return initial.astype(float)
