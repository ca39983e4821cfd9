"""A tracked cine: its fields, and what the user's labels make of them. Frame numbers count from 1."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.image import Image
from adawarp_monai.io.labels import Labels, read_labels
from adawarp_monai.metrics.cardiac import Wall, ventricular_function, volumes_ml
from adawarp_monai.registration.assessment import strict_json
from adawarp_monai.registration.inputs import Side
from adawarp_monai.registration.result import Result
from adawarp_monai.registration.scores import label_values, placed
from adawarp_monai.registration.settings import Settings

if TYPE_CHECKING:
    from adawarp_monai.registration.tracking import FrameFields

_ROLES = {"lv": "LV", "rv": "RV", "myocardium": "myocardium", "myo": "myocardium"}
_NAMING = "--label-names LV=3,RV=1,myocardium=2 (label_names= in Python)"


@dataclass(frozen=True, eq=False)
class Tracking:
    """`outline` is the reference frame's labels on the cine's grid, and `names` gives the named ones' values."""

    frames: list[Image]
    reference: int
    transforms: list["FrameFields"]
    outline: Image | None
    names: dict[str, int]
    settings: Settings

    def field(self, frame: int) -> Field:
        """With `frame` fixed and the reference moving: it carries the reference's labels to that frame."""
        return self.transforms[self._index(frame)].to_reference.field_on(self.frames[0].grid)

    def inverse_field(self, frame: int) -> Field:
        """With the reference fixed: how each of its points has moved by `frame`."""
        return self.transforms[self._index(frame)].from_reference.field_on(self.frames[0].grid)

    def pair(self, frame: int) -> Result:
        """One frame as an ordinary registration, for its report and figures."""
        labels = None if self.outline is None else Labels({"labels": self.outline})
        sides = Side(self.frames[self._index(frame)]), Side(self.frames[self.reference - 1], labels=labels)
        return Result(*sides, self.transforms[frame - 1].to_reference, self.field(frame), self.settings)

    @property
    def numbers(self) -> range:
        return range(1, len(self.frames) + 1)

    @cached_property
    def labels(self) -> list[Image]:
        """The outline, carried to each frame."""
        return [] if self.outline is None else [self.field(n).warp_labels(self.outline) for n in self.numbers]

    @cached_property
    def values(self) -> dict[str, int]:
        """Every label's value, by name: "label 4" for one that was given none."""
        present = [] if self.outline is None else label_values(self.outline)
        return self.names | {f"label {value}": value for value in present if value not in self.names.values()}

    @cached_property
    def volumes(self) -> dict[str, np.ndarray]:
        """mL in each frame, by label."""
        table = np.transpose([volumes_ml(labels, self.values.values()) for labels in self.labels])
        return dict(zip(self.values, table, strict=True))

    @cached_property
    def phases(self) -> tuple[int, int] | None:
        """End-diastole and end-systole: the frames in which the LV, or else the RV, is largest and smallest."""
        ventricle = next((self.volumes[name] for name in ("LV", "RV") if name in self.names), None)
        return None if ventricle is None else (int(ventricle.argmax()) + 1, int(ventricle.argmin()) + 1)

    @cached_property
    def function(self) -> dict[str, dict[str, float]]:
        """End-diastolic, end-systolic and stroke volumes and ejection fraction, for each named ventricle."""
        if self.phases is None:
            return {}
        indices = [frame - 1 for frame in self.phases]
        return {name: ventricular_function(self.volumes[name], *indices) for name in ("LV", "RV") if name in self.names}

    @cached_property
    def strain(self) -> dict[str, np.ndarray]:
        """Radial and circumferential strain in each frame, as fractions. `notes` says why, if there is none."""
        if isinstance(self._wall, str):
            return {}
        return self._wall.strain(map(self.inverse_field, self.numbers), self.phases and self.phases[0] - 1)

    @property
    def notes(self) -> list[str]:
        """What was skipped, and why."""
        if self.outline is None:
            return ["No volumes, ejection fraction or strain: they need the reference frame's labels (--labels)."]
        if not self.names:
            return [f"No ejection fraction or strain: which label is which is never guessed. Say so, as in {_NAMING}."]
        notes = [] if self.function else ["No ejection fraction: no label is named LV or RV."]
        if isinstance(self._wall, str):
            notes.append(f"No strain: {self._wall}.")
        if 1 in self.outline.grid.shape:
            thickness = self.outline.grid.spacing[self.outline.grid.slice_axis]
            notes.append(f"The figures are those of one slice, taken as {thickness:.3g} mm thick, not of the heart.")
        return notes

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`. The verdict is that of the frame least like the reference."""
        anchor = self.frames[self.reference - 1].finite
        hardest = 1 + int(np.argmax([float((frame.finite - anchor).abs().mean()) for frame in self.frames]))
        assessed = self.pair(hardest).metrics
        diastole, systole = self.phases or (None, None)
        return strict_json(
            {
                "verdict": assessed["verdict"],
                "frames": len(self.frames),
                "reference_frame": self.reference,
                "assessed_frame": hardest,
                "end_diastolic_frame": diastole,
                "end_systolic_frame": systole,
                "label_names": self.names,
                "function": self.function,
                "peak_strain": {name: curve[np.abs(curve).argmax()] for name, curve in self.strain.items()},
                "notes": self.notes,
                **{name: assessed[name] for name in ("similarity", "folded_share", "settings", "versions")},
            }
        )

    @cached_property
    def _wall(self) -> Wall | str:
        """Or why there is none."""
        if self.outline is None or "myocardium" not in self.names:
            return "no label is named myocardium"
        array, names = self.outline.array, self.names
        try:
            return Wall(
                array == names["myocardium"], self.outline.grid, array == names["LV"] if "LV" in names else None
            )
        except ValueError as error:
            return str(error)

    def _index(self, frame: int) -> int:
        return frame_index(frame, self.frames)


def frame_index(frame: int, frames: list[Image]) -> int:
    if frame not in range(1, len(frames) + 1):
        raise ValueError(f"There is no frame {frame}: the frames of {cine_name(frames)} count from 1 to {len(frames)}.")
    return frame - 1


def cine_name(frames: list[Image]) -> str:
    return frames[0].name.removesuffix(" frame 1")


def read_outline(source: Any, frame: Image, names: Mapping[str, int]) -> Image:
    """A label map, placed on the cine's grid by its geometry."""
    labels = read_labels(source, frame)
    if labels.structures:
        raise ValueError(f"{source} is a structure set, and a cine needs one label map.")
    outline = placed(labels.maps["labels"], frame.grid)
    if not (present := label_values(outline)):
        raise ValueError(
            f"{outline.name} has no labels on {frame.name}: it is empty, or its header places it elsewhere."
        )
    for name, value in names.items():
        if value not in present:
            raise ValueError(f"{outline.name} has no label {value} for {name}. It has {', '.join(map(str, present))}.")
    return outline


def parse_names(names: str | Mapping[str, int] | None) -> dict[str, int]:
    """From "LV=3,RV=1" or a mapping. LV, RV and myocardium are known in any letter case; other names are kept."""
    if isinstance(names, str):
        entries = [entry.partition("=")[::2] for entry in names.split(",") if entry.strip()]
    else:
        entries = [(name, str(value)) for name, value in (names or {}).items()]
    parsed: dict[str, int] = {}
    for name, value in ((name.strip(), value.strip()) for name, value in entries):
        name = _ROLES.get(name.lower(), name)
        if not name or not value.isdecimal():
            raise ValueError(f"Cannot read the label names {names!r}. Write them as in {_NAMING}.")
        if name in parsed or int(value) in parsed.values():
            raise ValueError(f"The label names {names!r} repeat a name or a value.")
        parsed[name] = int(value)
    return parsed
