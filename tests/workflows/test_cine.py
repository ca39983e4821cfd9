import json

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

from adawarp_monai import read_field, track
from adawarp_monai.cli.main import app
from adawarp_monai.datasets.phantoms import phantom_case
from tests.helpers import save_nifti
from tests.io.samples import field_transform, voxels

NAMES = "--label-names lv=3,RV=1,myocardium=2"
CASE = phantom_case(3, size=96)
SYSTOLE, DIASTOLE = (CASE[f"{side}_label"].array for side in ("moving", "fixed"))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """End-systole is frame 1 and end-diastole is frame 2, whose labels are stored flipped."""
    monkeypatch.chdir(tmp_path)
    affine, flip = CASE["fixed"].grid.affine, np.diag([-1.0, 1, 1, 1])
    flip[0, 3] = len(DIASTOLE) - 1
    save_nifti("cine.nii.gz", np.stack([CASE["moving"].array, CASE["fixed"].array], axis=-1), affine)
    save_nifti("ed.nii.gz", DIASTOLE[::-1], affine @ flip)
    return lambda line: CliRunner().invoke(app, ["track", *line.split()], catch_exceptions=False)


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def test_a_whole_beat(run, tmp_path):
    result = run(f"cine.nii.gz -o . --reference 2 --labels ed.nii.gz {NAMES}")
    assert result.exit_code == 0 and "ejection fraction" in result.stdout, result.output
    labels = np.asarray(nib.load("labels.nii.gz").dataobj)
    np.testing.assert_array_equal(labels[..., 1], DIASTOLE)
    assert dice(labels[..., 0] == 3, SYSTOLE == 3) > dice(DIASTOLE == 3, SYSTOLE == 3) + 0.1

    outline, field = sitk.ReadImage("ed.nii.gz"), "fields/frame01.nii.gz"
    like = sitk.ReadImage("cine.nii.gz")[..., 0]
    by_itk = voxels(sitk.Resample(outline, like, field_transform(field), sitk.sitkNearestNeighbor))
    assert (by_itk != labels[..., 0]).mean() < 1e-4
    back = read_field("inverse_fields/frame01.nii.gz").warp_labels(CASE["moving_label"]).array
    assert dice(back == 3, DIASTOLE == 3) > dice(DIASTOLE == 3, SYSTOLE == 3) + 0.1

    volumes = np.genfromtxt("volumes.csv", delimiter=",", names=True)
    assert volumes.dtype.names == ("frame", "LV", "RV", "myocardium") and list(volumes["frame"]) == [1, 2]
    np.testing.assert_allclose(volumes["LV"], (labels == 3).sum((0, 1, 2)) * 1.8 * 1.8 * 10 / 1000, atol=1e-3)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["end_diastolic_frame"], metrics["end_systolic_frame"]) == (2, 1)
    fraction = 100 * (1 - volumes["LV"][0] / volumes["LV"][1])
    assert metrics["function"]["LV"]["ejection_fraction_percent"] == pytest.approx(fraction, abs=0.01)
    strain = np.genfromtxt("strain.csv", delimiter=",", names=True)
    assert strain["circumferential"][0] < -0.05 < 0.05 < strain["radial"][0] and strain["radial"][1] == 0
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("options", "why", "more"),
    [
        ("", "--labels", set()),
        ("--labels ed.nii.gz --no-report", "never guessed", {"labels.nii.gz", "volumes.csv"}),
        ("--labels ed.nii.gz --label-names LV=3 --no-report", "named myocardium", {"labels.nii.gz", "volumes.csv"}),
    ],
)
def test_what_is_skipped_is_said(run, tmp_path, options, why, more):
    result = run(f"cine.nii.gz -o out --reference 2 {options}")
    assert result.exit_code == 0 and why in result.stdout
    assert ("stroke volume" in result.stdout) == ("LV=3" in options)
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written == {"fields", "inverse_fields", "metrics.json"} | (more or {"report.html"})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ed.nii.gz -o out", "ed.nii.gz: it holds one volume"),
        ("cine.nii.gz -o out --reference 0", "count from 1 to 2"),
        ("cine.nii.gz -o out --reference 3", "count from 1 to 2"),
        ("cine.nii.gz -o out --labels far.nii.gz", "far.nii.gz has no labels on"),
        ("cine.nii.gz -o out --labels ed.nii.gz --label-names LV=4", "ed.nii.gz has no label 4"),
        ("cine.nii.gz -o out --labels ed.nii.gz --label-names LV", "Cannot read the label names"),
        ("cine.nii.gz -o out --labels ed.nii.gz --label-names LV=3,RV=3", "repeat"),
        (f"cine.nii.gz -o out {NAMES}", "add --labels"),
        ("cine.nii.gz -o . --labels labels.nii.gz --overwrite", "labels.nii.gz is an input"),
        ("cine.nii.gz -o .", "--overwrite"),
    ],
)
def test_bad_input_gives_a_message_and_changes_nothing(run, tmp_path, line, message):
    save_nifti("far.nii.gz", DIASTOLE, nib.affines.from_matvec(np.eye(3), (900, 0, 0)))
    save_nifti("labels.nii.gz", DIASTOLE, CASE["fixed"].grid.affine)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run(line)
    assert result.exit_code == 1 and message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_real_dicom_cine(real_data, tmp_path):
    labels = real_data / "formats/cine_dicom_labels/ED_lv.nii.gz"
    tracking = track(real_data / "formats/cine_dicom", tmp_path, reference=3, labels=labels, label_names={"LV": 3})
    assert tracking.phases == (3, 1)
    cine, tracked = (nib.load(tmp_path / f"{name}.nii.gz") for name in ("cine", "labels"))
    assert cine.shape == tracked.shape == (256, 256, 12, 3)
    np.testing.assert_array_equal(cine.affine, tracked.affine)
