"""The stages of a registration that keypoints drive."""

from collections.abc import Callable

import torch

from adawarp_monai.geometry.field import Field
from adawarp_monai.ops.fields import unfold
from adawarp_monai.registration.densify import KeypointFit
from adawarp_monai.registration.inputs import Side
from adawarp_monai.registration.settings import Settings
from adawarp_monai.registration.stages import Stages

_LEAST_DETERMINANT = 0.1  # as refinement leaves it


class KeypointStages(Stages):
    """Keypoints stand in for pre-alignment and the search, and have the last word after the images have had theirs."""

    def __init__(self, fixed: Side, moving: Side, settings: Settings, keypoints: KeypointFit) -> None:
        if settings.initial is not None and settings.transform != "deformable":
            raise ValueError(f"Keypoints alone decide the {settings.transform} transform. Leave out --initial.")
        super().__init__(fixed, moving, settings)
        self.keypoints = keypoints

    def plan(self) -> list[tuple[str, Callable[[], None]]]:
        meeting = ("Meeting the keypoints", self._meet_keypoints)
        if self.settings.model is not None:
            return [*super().plan(), meeting]
        if self.settings.transform != "deformable":
            return super().plan()
        alignment = [("Aligning", self._align)] if self.settings.initial is None else []
        return [*alignment, meeting, ("Refining", self._refine), meeting]

    def _align(self) -> None:
        self.affine = self.keypoints.affine(rigid=self.settings.transform == "rigid")

    def _meet_keypoints(self) -> None:
        locally = self.deformation is not None  # away from the keypoints, what the images showed stands
        if self.deformation is None:
            nodes = self._features.grid_at(2)
            self.deformation = Field(torch.zeros(1, 3, *nodes.shape, device=self.device), nodes)
        corrected = self.keypoints.correct(self.deformation, self.affine, locally)
        self.deformation = Field(unfold(corrected.tensor, _LEAST_DETERMINANT), corrected.grid)
