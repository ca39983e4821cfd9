"""A cine, from files to an output folder."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from adawarp_monai.io.atomic import check_output, staged_folder
from adawarp_monai.io.cines import read_cine, write_cine
from adawarp_monai.io.fields import write_field
from adawarp_monai.io.images import ImageSource, may_be_dicom
from adawarp_monai.io.tables import write_rows
from adawarp_monai.registration.heartbeat import Tracking, frame_index, parse_names, read_outline
from adawarp_monai.registration.inputs import Side
from adawarp_monai.registration.settings import Settings
from adawarp_monai.workflows.pair import paths_among

OUTPUTS = ("fields", "inverse_fields", "labels.nii.gz", "volumes.csv", "strain.csv", "metrics.json", "report.html")
_ASSEMBLED = "cine.nii.gz"


def track(
    cine: ImageSource,
    output: str | PathLike[str] | None = None,
    *,
    reference: int = 1,
    labels: ImageSource | None = None,
    label_names: str | Mapping[str, int] | None = None,
    series: str | int | None = None,
    model: Any = "acdc_supervised",
    device: str | torch.device | None = None,
    force: bool = False,
    overwrite: bool = False,
    report: bool = True,
) -> Tracking:
    """Follows a heart through every frame of a cine.

    Args:
        cine: a 4D image, as a file or in memory, or a DICOM cine.
        output: the folder to write, whole or not at all. Without it nothing is written.
        reference: the frame that every other is registered to, counted from 1.
        labels: the reference frame's label map, which is placed by its geometry.
        label_names: which label is which, as `{"LV": 3, "RV": 1, "myocardium": 2}` or `"LV=3,RV=1,myocardium=2"`.
            Ejection fraction and strain need them.
        series: the stack to take from a DICOM folder that holds several.
        model: a shipped bundle's name, or the folder of a bundle or training run.
        device: a GPU when there is one, by default.
        force: use the model on input clearly unlike what it was trained for.
        overwrite: replace an earlier result.
        report: write `report.html`.
    """
    names, inputs = parse_names(label_names), paths_among(cine, labels)
    if names and labels is None:
        raise ValueError("Label names need the labels that they name: add --labels (labels= in Python).")
    assembled = isinstance(cine, str | PathLike) and may_be_dicom(Path(cine))
    owned = OUTPUTS + (_ASSEMBLED,) * assembled  # otherwise a file of that name may well be the input
    if output is not None:
        check_output(Path(output), owned, overwrite, inputs)
    frames = read_cine(cine, series)
    index = frame_index(reference, frames)
    for frame in frames:
        Side.read("cine", frame, None, None, None, None)  # refuses a blank one
    outline = None if labels is None else read_outline(labels, frames[index], names)

    from adawarp_monai.registration.tracking import track_frames  # bad input need not wait for MONAI's import

    transforms = track_frames(frames, index, model, device, force)
    tracking = Tracking(frames, reference, transforms, outline, names, Settings(model, force=force, device=device))
    if output is not None:
        with staged_folder(Path(output), owned, overwrite, inputs) as staging:
            _write(tracking, staging, assembled, report)
    return tracking


def _write(tracking: Tracking, folder: Path, assembled: bool, report: bool) -> None:
    like, digits = tracking.frames[0], max(2, len(str(len(tracking.frames))))
    for name, field in (("fields", tracking.field), ("inverse_fields", tracking.inverse_field)):
        (folder / name).mkdir()
        for number in tracking.numbers:
            write_field(folder / name / f"frame{number:0{digits}}.nii.gz", field(number), like)
    if assembled:
        write_cine(folder / _ASSEMBLED, tracking.frames)
    if tracking.labels:
        write_cine(folder / "labels.nii.gz", tracking.labels, like)
        _write_curves(folder / "volumes.csv", tracking.volumes)
    if tracking.strain:
        _write_curves(folder / "strain.csv", tracking.strain)
    (folder / "metrics.json").write_text(json.dumps(tracking.metrics, indent=2) + "\n", encoding="utf-8")
    if report:
        from adawarp_monai.report.cine import write_cine_report  # matplotlib is slow to import

        write_cine_report(tracking, folder / "report.html")


def _write_curves(path: Path, curves: Mapping[str, np.ndarray]) -> None:
    rows = enumerate(zip(*curves.values(), strict=True), start=1)
    write_rows(path, [["frame", *curves], *([frame, *(f"{value:z.4f}" for value in row)] for frame, row in rows)])
