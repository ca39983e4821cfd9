"""From a registration's figures to a plain verdict.

The limits were set on real cardiac, abdominal, lung and brain pairs, and on pairs of different anatomy.
"""

from collections.abc import Iterator
from typing import Any

HEADLINES = {  # worst first
    "fail": "Failed: do not use this registration.",
    "check": "Doubtful: look at the pictures before using this registration.",
    "pass": "Passed: the checks found no cause for doubt.",
}

_UNRELATED, _WEAK = 0.35, 0.55  # similarity
_FORCED = 0.7  # distortion
_NO_CHANGE, _WORSE = 0.005, 0.02  # in similarity or Dice
_MOTION, _SOME_MISALIGNED, _MUCH_MISALIGNED = 0.002, 0.04, 0.1  # shares of the tissue
_GOOD_DICE, _POOR_DICE = 0.7, 0.3
_LITTLE_OVERLAP = 0.25
_SOME_FOLDS, _MANY_FOLDS = 0.001, 0.005

Findings = Iterator[tuple[str, str]]


def judge(figures: dict[str, Any], voxel_size: float) -> dict[str, Any]:
    """`status` is that of the worst finding, and `reasons` lists the findings, worst first."""
    findings = [
        *_match(figures),
        *_progress(figures),
        *_regularity(figures, voxel_size),
        *_labels(figures["labels"]),
        *_landmarks(figures["landmarks"], voxel_size),
    ]
    findings.sort(key=lambda finding: list(HEADLINES).index(finding[0]))
    status = findings[0][0]
    return {"status": status, "headline": HEADLINES[status], "reasons": [reason for _, reason in findings]}


def _match(figures: dict[str, Any]) -> Findings:
    similarity, overlap, misaligned = (figures[name]["after"] or 0 for name in ("similarity", "overlap", "misaligned"))
    forced = (figures["distortion"] or 0) > _FORCED
    if similarity < (_WEAK if forced else _UNRELATED):
        vouched = ((figures["labels"] or {}).get("dice_after") or 0) >= _GOOD_DICE
        reason = "The scans do not match: they may show different anatomy, or the field is wrong"
        yield "check" if vouched else "fail", f"{reason} (similarity {similarity:.2f})."
    elif similarity < _WEAK:
        yield "check", f"The scans match only weakly (similarity {similarity:.2f})."
    if overlap < _LITTLE_OVERLAP:
        yield "check", f"The moving scan covers only {overlap:.0%} of the fixed one."
    if misaligned > _SOME_MISALIGNED:
        status = "fail" if misaligned > _MUCH_MISALIGNED else "check"
        yield status, f"{misaligned:.0%} of the tissue is still misaligned."


def _progress(figures: dict[str, Any]) -> Findings:
    before, prealigned, after = (figures["similarity"][stage] or 0 for stage in ("before", "prealigned", "after"))
    overlap, misaligned = (
        {stage: share or 0 for stage, share in figures[n].items()} for n in ("overlap", "misaligned")
    )
    comparable = overlap["before"] > overlap["after"] / 2  # a sliver in common can match by chance
    change = f"went from {before:.2f} to {after:.2f}"
    if comparable and after < before - _WORSE:
        yield "fail", f"The result is worse than the start: similarity {change}."
    elif after < prealigned - 2 * _WORSE:
        yield "check", f"The deformation lowered similarity from {prealigned:.2f} after pre-alignment to {after:.2f}."
    elif after < before + _NO_CHANGE and misaligned["after"] > max(_MOTION, 0.8 * misaligned["before"]):
        status = "fail" if figures["settings"]["transform"] == "deformable" else "check"
        yield status, f"The scans differ by motion that the field did not follow: similarity {change}."
    else:
        yield "pass", f"Similarity {change}."


def _regularity(figures: dict[str, Any], voxel_size: float) -> Findings:
    whole, inside = figures["folded_share"], figures["folded_share_in_labels"]
    if whole > 0:
        where = "" if inside is None else f", and in {100 * inside:.3g}% of those inside the labels"
        worst = max(whole, inside or 0)
        status = "fail" if worst > _MANY_FOLDS else "check" if worst > _SOME_FOLDS else "pass"
        yield status, f"The field folds in {100 * whole:.3g}% of the voxels{where}."
    else:
        yield "pass", "The field has no folds."
    if (error := (figures["inverse_error_mm"] or {}).get("mean") or 0) > voxel_size / 2:
        yield "check", f"The inverse field misses by {error:.2g} mm on average."


def _labels(scores: dict[str, Any] | None) -> Findings:
    if scores is None:
        return
    before, after = scores["dice_before"] or 0, scores["dice_after"]
    if after is None:
        yield "check", "The two sets of labels have none in common on the fixed image, so they were not scored."
        return
    change = f"went from {before:.2f} to {after:.2f}"
    if after < before - _WORSE:
        yield "fail", f"The result is worse than the start: mean Dice {change}."
    elif after < min(before + _NO_CHANGE, _GOOD_DICE):
        yield "fail", f"The labels came no closer: mean Dice {change}."
    elif after < _POOR_DICE:
        yield "check", f"The labels overlap poorly: mean Dice {change}."
    else:
        yield "pass", f"Mean Dice {change}."


def _landmarks(scores: dict[str, Any] | None, voxel_size: float) -> Findings:
    if scores is None or scores["mean_mm_after"] is None:
        return
    before, after = scores["mean_mm_before"], scores["mean_mm_after"]
    change = f"went from {before:.2f} to {after:.2f} mm"
    if after > before + voxel_size / 2:
        yield "fail", f"The result is worse than the start: mean landmark error {change}."
    elif after > max(0.95 * before, 2 * voxel_size):
        yield "fail", f"The landmarks came no closer: their mean error {change}."
    else:
        yield "pass", f"Mean landmark error {change}."
