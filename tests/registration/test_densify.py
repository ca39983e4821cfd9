import json
import re
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from nibabel.affines import apply_affine
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

import adawarp_monai as ada
from adawarp_monai.cli.main import app
from adawarp_monai.registration.densify import KeypointFit
from tests.helpers import oblique_affine, oblique_grid, save_nifti, texture
from tests.keypoint_cases import field_error, lung_case, sliding_case, spline_error, spoil

SMALL = {"shape": (40, 38, 36), "spacing": 3.0, "count": 200}


def densified(case, **options):
    return ada.densify(case.guide, case.fixed, case.moving, "ras", **options)


def scattered(grid, count, seed=0):
    return grid.to_world(np.random.default_rng(seed).uniform(0.1, 0.9, (count, 3)) * (np.array(grid.shape) - 1))


def distances(field, fixed, moving):
    return np.linalg.norm(field.map_points(fixed) - moving, axis=1)


@pytest.mark.parametrize(("guide", "wall", "noise"), [("mask", "cylinder", 0), ("image", "plane", 1)])
def test_a_sliding_interface_is_kept(guide, wall, noise):
    case = sliding_case(wall, guide, noise=noise, seed=1, **SMALL)
    assert (
        field_error(densified(case), case) < spline_error(case) / 2 < field_error(densified(case, sliding=False), case)
    )


def test_a_guide_that_says_nothing_of_the_motion_leaves_no_mark():
    grid = oblique_grid((30, 34, 22))
    fixed = scattered(grid, 150)
    moving = fixed + 2 * np.sin(fixed / 12)
    guides = texture(grid.shape), texture(grid.shape) > 0.5, np.zeros(grid.shape)
    fields = [np.array(ada.densify(ada.Image(guide, grid), fixed, moving, "ras")) for guide in guides]
    np.testing.assert_allclose(fields[:2], [fields[2]] * 2, atol=0.02)


@pytest.mark.parametrize(("number", "target"), [(1, 1.85), (2, 2.79)])
def test_lung_landmarks_are_no_worse_than_the_splines(real_data, number, target):
    case = lung_case(real_data, number)
    assert field_error(densified(case), case) <= min(target, spline_error(case))


def test_duplicates_order_and_wrong_matches_do_not_matter():
    clean = sliding_case(seed=2, **SMALL)
    case, wrong = spoil(clean, 0.05)
    rows = np.random.default_rng(0).permutation(np.r_[np.arange(200), wrong, wrong, :50])
    fit = KeypointFit.read(case.guide, case.fixed[rows], case.moving[rows], "ras", None, 1, None, None)
    field = fit.field()
    np.testing.assert_array_equal(field, densified(case))
    assert field_error(field, case) < field_error(densified(clean), clean) + 0.1
    figures = fit.figures(field)
    flagged = set(rows[np.array(figures["wrong_matches"]) - 1])
    assert flagged >= set(wrong) and len(flagged) < len(wrong) + 6 and figures["duplicates"] == 70


@pytest.mark.parametrize("count", [4, 12, 100])
def test_few_points_and_a_large_rotation(count):
    grid, turn = oblique_grid((30, 34, 22)), oblique_affine((1, 1, 1), (70, 0, 40), (200, 0, -90))
    fixed, others = scattered(grid, count), scattered(grid, 50, seed=1)
    field = ada.densify(ada.Image(np.ones(grid.shape), grid), fixed, apply_affine(turn, fixed), "ras")
    assert distances(field, others, apply_affine(turn, others)).mean() < 0.3


def test_a_shift_seen_on_one_line_is_a_shift_everywhere():
    grid, fixed = oblique_grid(), np.outer(np.arange(8.0), [1, 0, 0]) + 1
    np.testing.assert_allclose(
        ada.densify(ada.Image(np.ones(grid.shape), grid), fixed, fixed + 2, "voxel"), 2, atol=0.01
    )


def test_in_two_dimensions():
    grid = ada.Grid.of((80, 70), np.diag([0.5, 0.7, 1]))
    left = np.indices(grid.shape)[0] < 40
    fixed = np.random.default_rng(0).integers(0, 70, (60, 2))
    moving = fixed + np.where(fixed[:, :1] < 40, [0, 4], [0, -3])
    field = ada.densify(ada.Image(left, grid), fixed, moving, "voxel")
    np.testing.assert_allclose(field.tensor[0, 1], np.where(left, 4, -3), atol=0.1)
    assert field.squeezed().shape == (2, 80, 70)


def test_sets_in_different_orders_get_a_warning():
    case = sliding_case(**SMALL)
    with pytest.warns(UserWarning, match="same order"):
        ada.densify(case.guide, case.fixed, case.moving[::-1], "ras")


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_nifti("guide.nii.gz", texture((24, 26, 20)), oblique_affine())
    fixed = np.random.default_rng(0).uniform(3, 16, (30, 3))
    np.savetxt("fixed.csv", fixed, delimiter=",")
    np.savetxt("moving.csv", fixed + np.sin(fixed / 6), delimiter=",")
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


DENSIFY = "densify guide.nii.gz fixed.csv moving.csv -o out"


def test_itk_carries_the_keypoints_to_their_partners(run, tmp_path):
    save_nifti("other.nii.gz", np.ones((20, 20, 20)), oblique_affine((1.4, 1, 2), origin=(35, -10, 0)))
    assert run(f"{DENSIFY} --space voxel --moving other.nii.gz").exit_code == 0
    transform = sitk.DisplacementFieldTransform(sitk.ReadImage("out/field.nii.gz", sitk.sitkVectorFloat64))
    fixed, moving = (
        [sitk.ReadImage(image).TransformContinuousIndexToPhysicalPoint(row) for row in np.loadtxt(file, delimiter=",")]
        for image, file in (("guide.nii.gz", "fixed.csv"), ("other.nii.gz", "moving.csv"))
    )
    error = np.linalg.norm(np.subtract([transform.TransformPoint(point) for point in fixed], moving), axis=1).mean()
    assert error < 0.1
    figures = json.loads((tmp_path / "out/metrics.json").read_text())["keypoints"]
    assert figures["mean_mm_after"] == pytest.approx(error, abs=1e-3)
    assert "--overwrite" in run(f"{DENSIFY} --space voxel").stderr
    assert run(f"{DENSIFY} --space voxel --overwrite").exit_code == 0


CORNERS = "1,1,1\n9,1,1\n1,9,1\n"


@pytest.mark.parametrize(
    ("fixed", "moving", "options", "message"),
    [
        (CORNERS + "1,1,9", CORNERS, "--space voxel", "4 points in fixed.csv and 3 in moving.csv"),
        (CORNERS * 2, CORNERS * 2, "--space voxel", "needs 4 distinct ones, got 3"),
        (
            CORNERS + "1,1,20",
            CORNERS + "1,1,9",
            "--space voxel",
            "fixed.csv lie outside guide.nii.gz; the first is point 4",
        ),
        (CORNERS + "1,1,9", CORNERS + "1,1,90", "--space voxel", "moving.csv lie outside"),
        (CORNERS + "1,1,9", CORNERS + "1,1,9", "--space lps", "Check --space"),
        (CORNERS + "1,1,9", CORNERS + "1,1,9", "", "Pass --space"),
        (CORNERS + "1,1,9", CORNERS + "1,1,9", "--space voxel --smoothness 0", "positive number"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(run, tmp_path, fixed, moving, options, message):
    (tmp_path / "fixed.csv").write_text(fixed)
    (tmp_path / "moving.csv").write_text(moving)
    done = run(f"{DENSIFY} {options}")
    assert done.exit_code == 1 and message in done.stderr and not (tmp_path / "out").exists()


def test_keypoints_lead_register_through_a_half_turn_and_the_images_do_the_rest():
    grid, turn = oblique_grid((40, 40, 36), spacing=(2, 2, 2)), oblique_affine((1, 1, 1), (0, 20, 170), (9, 0, 0))
    bend = ada.Field.of(2 * ada.Image(np.sin(np.indices(grid.shape)[[1, 2, 0]] / 7), grid).tensor[0, 0], grid)
    scene = ada.Image(texture(grid.shape), grid)
    pair = bend.warp(scene, 0.5), ada.Image(scene.array, ada.Grid(grid.shape, turn @ grid.affine))
    keys, marks = scattered(grid, 8), scattered(grid, 60, seed=1)
    key_goals, mark_goals = (apply_affine(turn, bend.map_points(points)) for points in (keys, marks))
    result = ada.register(*pair, fixed_keypoints=keys, moving_keypoints=key_goals, space="ras")
    alone = ada.densify(pair[0], keys, key_goals, "ras")
    assert distances(result.field, marks, mark_goals).mean() < distances(alone, marks, mark_goals).mean() / 3
    assert result.metrics["keypoints"]["mean_mm_after"] < 0.3
    assert result.metrics["landmarks"] is None and result.metrics["folded_share"] == 0


def test_keypoints_drive_and_landmarks_only_score(run, tmp_path):
    line = "register guide.nii.gz guide.nii.gz --space voxel --no-report"
    line += " --fixed-{0} fixed.csv --moving-{0} moving.csv -o {0}"
    assert run(line.format("points")).exit_code == 0 and "30 keypoints" in run(line.format("keypoints")).stdout
    (tmp_path / "pairs.csv").write_text(
        "name,fixed,moving,Fixed Keypoints,moving_keypoints\none,guide.nii.gz,guide.nii.gz,fixed.csv,moving.csv"
    )
    assert run("batch pairs.csv --space voxel --no-report -o batch").exit_code == 0
    scored, driven, listed = (
        json.loads(next((tmp_path / name).rglob("metrics.json")).read_text())
        for name in ("points", "keypoints", "batch")
    )
    assert scored["landmarks"]["mean_mm_after"] > 1.5 and scored["keypoints"] is None
    assert driven["keypoints"]["mean_mm_after"] < 0.5 and listed["keypoints"] == driven["keypoints"]
    assert "give both" in run("register guide.nii.gz guide.nii.gz --fixed-keypoints fixed.csv -o half").stderr


@pytest.mark.parametrize("kind", ["rigid", "affine"])
def test_a_linear_fit_ignores_a_wrong_match(kind):
    grid = oblique_grid((30, 34, 22))
    truth, fixed = np.eye(4), scattered(grid, 25)
    truth[:3, :3] = Rotation.from_rotvec([0.1, 0, 0.2]).as_matrix() * ([1, 1, 1] if kind == "rigid" else [1.1, 0.9, 1])
    moving = apply_affine(truth, fixed)
    moving[3] += 9
    images = [ada.Image(texture(grid.shape), ada.Grid(grid.shape, place @ grid.affine)) for place in (np.eye(4), truth)]
    result = ada.register(*images, fixed_keypoints=fixed, moving_keypoints=moving, space="ras", transform=kind)
    np.testing.assert_allclose(result.affine, truth, atol=0.02)


def test_the_examples_in_the_docs_run():
    page = (Path(__file__).parents[2] / "docs/keypoints.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    assert names["moving"].grad.any()
