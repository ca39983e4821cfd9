"""The figures and the verdict in `metrics.json`."""

import math
from dataclasses import asdict
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from adawarp_monai.geometry.transform import Transform
from adawarp_monai.metrics.regularity import folded_share, sd_log_jacobian
from adawarp_monai.registration.agreement import Comparison
from adawarp_monai.registration.scores import label_scores, labelled, landmark_scores
from adawarp_monai.registration.verdict import judge

if TYPE_CHECKING:
    from adawarp_monai.registration.result import Result

_ROUND_TRIPS = 3e4
_PACKAGES = ("adawarp-monai", "monai", "torch", "numpy")


def assess(result: "Result") -> dict[str, Any]:
    """JSON values. "Before" is the pair as their headers place them, and a figure that is undefined is None."""
    comparison = Comparison(result.fixed, result.moving)
    field = result.field.on(comparison.grid).cpu()
    stages = {
        "before": asdict(comparison.through(Transform(np.eye(4)).field_on(field.grid))),
        "after": asdict(comparison.through(field)),
    }
    aligned = not np.array_equal(result.affine, np.eye(4))
    stages["prealigned"] = (
        asdict(comparison.through(Transform(result.affine).field_on(field.grid))) if aligned else stages["before"]
    )
    determinant = result.jacobian.tensor[0, 0]
    in_labels = None if result.fixed.labels is None else labelled(result.fixed.labels, result.field.grid)
    in_tissue = field.jacobian().tensor[comparison.weight > 0.5].clamp_min(0.01).log()
    figures = strict_json(
        {
            **{name: {stage: found[name] for stage, found in stages.items()} for name in stages["after"]},
            "folded_share": folded_share(determinant),
            "folded_share_in_labels": None
            if in_labels is None
            else folded_share(determinant, torch.from_numpy(in_labels)),
            "sd_log_jacobian": sd_log_jacobian(determinant),
            "distortion": float(in_tissue.std(correction=0)) if len(in_tissue) else None,
            "inverse_error_mm": _inverse_error(result),
            "labels": label_scores(result.fixed.labels, result.moving.labels, result.field),
            "landmarks": landmark_scores(result),
            "settings": result.settings.describe(),
            "versions": versions(),
        }
    )
    return {"verdict": judge(figures, float(result.field.grid.spacing.min()))} | figures


def versions() -> dict[str, str]:
    return {name: version(name) for name in _PACKAGES}


def strict_json(value: Any) -> Any:
    """With Python's own types for NumPy's, and None for NaN and infinity, which JSON does not have."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _inverse_error(result: "Result") -> dict[str, float] | None:
    """How far the field and then its inverse leave a point from its start, where it reaches the moving image."""
    nodes, moving = result.field.grid.coarsened(_ROUND_TRIPS), result.moving.image.grid
    starts = nodes.to_world(np.indices(nodes.shape).reshape(3, -1).T)
    middles = result.field.map_points(starts)
    indices = moving.to_indices(middles)
    valid = ((indices >= -0.5) & (indices < np.array(moving.shape) - 0.5)).all(1)
    if not valid.any():
        return None
    errors = np.linalg.norm(result.inverse_field.map_points(middles[valid]) - starts[valid], axis=1)
    return {"mean": errors.mean(), "p95": np.percentile(errors, 95), "max": errors.max()}
