"""Keypoints, from files to a dense field in an output folder."""

import json
from pathlib import Path
from typing import Any

from adawarp_monai.io.atomic import check_output, staged_folder
from adawarp_monai.io.fields import write_field
from adawarp_monai.io.points import Space
from adawarp_monai.metrics.regularity import folded_share
from adawarp_monai.registration.densify import KeypointFit
from adawarp_monai.registration.result import OUTPUTS


def densify_files(
    guide: Path,
    fixed_points: Path,
    moving_points: Path,
    output: Path,
    space: Space | None,
    moving: Path | None,
    smoothness: float,
    sliding: bool | None,
    device: str | None,
    overwrite: bool,
) -> dict[str, Any]:
    """Writes `field.nii.gz` and `metrics.json`, or nothing, and returns the latter's content."""
    inputs = [str(path) for path in (guide, fixed_points, moving_points, moving) if path]
    check_output(output, OUTPUTS, overwrite, inputs)  # all of a registration's, which a new field would contradict
    fit = KeypointFit.read(guide, fixed_points, moving_points, space, moving, smoothness, sliding, device)
    field = fit.field()
    metrics = {"keypoints": fit.figures(field), "folded_share": float(folded_share(field.jacobian().tensor[0, 0]))}
    with staged_folder(output, OUTPUTS, overwrite, inputs) as staging:
        write_field(staging / "field.nii.gz", field, fit.guide)
        (staging / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")
    return metrics
