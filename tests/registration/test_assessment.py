import json
from dataclasses import replace

import numpy as np
import pytest

from adawarp_monai import register
from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.transform import Transform
from adawarp_monai.io.labels import Labels
from tests.helpers import texture
from tests.results import GRID, known_pair, result_of, wave


def verdict(result):
    json.dumps(result.metrics, allow_nan=False)
    return result.metrics["verdict"]["status"], " ".join(result.metrics["verdict"]["reasons"])


def test_the_true_field_passes_with_the_true_figures():
    result = result_of(known_pair(labels=True, points=True), wave(2))
    metrics = result.metrics
    assert verdict(result)[0] == "pass"
    assert metrics["similarity"]["before"] < 0.8 < metrics["similarity"]["after"]
    assert metrics["folded_share"] == metrics["folded_share_in_labels"] == 0
    assert metrics["inverse_error_mm"]["mean"] < 0.02
    fixed, moving = (side.labels.maps["labels"].array == 7 for side in (result.fixed, result.moving))
    scores = metrics["labels"]["by_label"]["7"]
    assert scores["dice_before"] == pytest.approx(2 * (fixed & moving).sum() / (fixed.sum() + moving.sum()))
    assert (scores["dice_after"], scores["hd95_mm_after"]) == (1, 0)
    assert scores["hd95_mm_before"] == pytest.approx(2 * GRID.spacing[0])
    before = np.abs(2 * np.sin(np.array([11, 33, 12]) / 7)) * GRID.spacing[0]
    assert [point["mm_before"] for point in metrics["landmarks"]["by_point"]] == pytest.approx(before, abs=1e-4)
    assert metrics["landmarks"]["max_mm_after"] < 1e-4


@pytest.mark.parametrize("grid", [GRID, Grid.of((64, 70), np.eye(3)), Grid((50, 50, 5), np.diag([1, 1, 8.0, 1]))])
@pytest.mark.parametrize(
    ("amplitude", "status", "reason"), [(2, "pass", "no folds"), (0, "fail", "did not follow"), (-2, "fail", "worse")]
)
def test_the_images_alone_decide_across_contrasts(grid, amplitude, status, reason):
    found, reasons = verdict(result_of(known_pair(grid, contrast=lambda values: 1 - values), wave(amplitude, grid)))
    assert found == status and reason in reasons


def test_an_identity_passes_where_nothing_moved():
    _, side = known_pair(labels=True, points=True)
    noisy = side.image.array + np.random.default_rng(0).normal(0, 0.01, GRID.shape)
    assert verdict(result_of((side, replace(side, image=Image(noisy, GRID))), wave(0)))[0] == "pass"


def test_unrelated_scans_fail():
    fixed, moving = known_pair()
    status, reasons = verdict(result_of((fixed, replace(moving, image=Image(texture(GRID.shape, 5), GRID))), wave(2)))
    assert status == "fail" and "different anatomy" in reasons


def test_a_field_that_leaves_the_moving_image_fails():
    result = result_of(known_pair(labels=True), Field(wave(0).tensor + 500, GRID))
    assert verdict(result)[0] == "fail"
    assert result.metrics["inverse_error_mm"] is result.metrics["labels"]["hd95_mm_after"] is None


def test_folds_are_counted_and_fail():
    field = wave(2)
    field.tensor[0, 0, 12, 8:16, 10:20] -= 3  # det J is -0.5 one voxel earlier
    result = result_of(known_pair(labels=True), field)
    status, reasons = verdict(result)
    assert status == "fail" and "folds in" in reasons
    assert result.metrics["folded_share"] == pytest.approx(80 / np.prod(GRID.shape))
    inside = np.count_nonzero(result.fixed.labels.maps["labels"].array)
    assert result.metrics["folded_share_in_labels"] == pytest.approx(80 / inside)


def test_a_wrong_inverse_is_measured():
    result = replace(result_of(known_pair(), wave(2)), transform=Transform(np.eye(4)))
    expected = wave(2).tensor[0, 0].abs().mean().item() * GRID.spacing[0]
    assert result.metrics["inverse_error_mm"]["mean"] == pytest.approx(expected, rel=0.05)
    assert verdict(result)[0] == "check"


@pytest.mark.parametrize(("part", "reason"), [("labels", "mean Dice"), ("points", "landmark error")])
def test_labels_and_landmarks_overrule_similar_images(part, reason):
    fixed, moving = known_pair(**{part: True})
    status, reasons = verdict(result_of((replace(fixed, **{part: getattr(moving, part)}), moving), wave(2)))
    assert status == "fail" and "worse than the start" in reasons and reason in reasons


def test_overlapping_structures_are_scored_by_name():
    def structures(side, extra):
        array = side.labels.maps["labels"].array
        masks = {"both": array > 0, "one": array == 1, extra: array == 7}
        return replace(side, labels=Labels({k: Image(v.view(np.uint8), GRID) for k, v in masks.items()}, True))

    scores = result_of(list(map(structures, known_pair(labels=True), "ab")), wave(2)).metrics["labels"]["by_label"]
    assert {name: row["dice_after"] for name, row in scores.items()} == {"both": 1, "one": 1}


ABDOMEN, BRAIN = "AbdomenCTCT/imagesTr/AbdomenCTCT_00{}_0000.nii.gz", "BrainMR/imagesTr/BrainMR_{}_0000.nii.gz"
HEART = "acdc/training/patient070/patient070_frame{}.nii.gz"


@pytest.mark.parametrize(
    ("fixed", "moving", "status"),
    [
        (ABDOMEN.format(33), ABDOMEN.format(34), "pass"),
        (BRAIN.format(1101), BRAIN.format(1107), "pass"),
        (HEART.format("01"), HEART.format("10"), "pass"),
        (BRAIN.format(1101), ABDOMEN.format(33), "fail"),
    ],
)
def test_real_pairs(real_data, fixed, moving, status):
    result = register(real_data / fixed, real_data / moving)
    assert verdict(result)[0] == status
    assert verdict(result_of((result.fixed, result.moving), wave(0, result.field.grid)))[0] == "fail"
