import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from typer.testing import CliRunner

from adawarp_monai.cli.main import app
from tests.io.samples import oblique, save


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(oblique(), "moving.nii.gz")
    save(oblique((8, 8)), "flat.nii.gz")
    save(oblique() * float("nan"), "nan.nii.gz")
    save(oblique(components=3), "field.nii.gz")
    sitk.WriteTransform(sitk.TranslationTransform(3, (1, 2, 3)), "shift.tfm")
    (tmp_path / "points.csv").write_text("x,y,z\n1,1,1\n")
    return lambda line: CliRunner().invoke(app, ["apply", *line.split()], catch_exceptions=False)


def test_points(run):
    assert run("points.csv -t shift.tfm --as points --belongs-to moving --space lps -o new/out.csv").exit_code == 0
    np.testing.assert_array_equal(np.loadtxt("new/out.csv", delimiter=",", skiprows=1), (0, -1, -2))


def test_an_earlier_output_is_replaced_only_when_asked(run):
    line = "moving.nii.gz -t field.nii.gz -t shift.tfm --as image -o out.nii.gz"
    assert [run(line + extra).exit_code for extra in ("", "", " --overwrite")] == [0, 1, 0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gone.nii -t field.nii.gz --as image -o out.nii", "gone.nii: there is no such file"),
        ("moving.nii.gz -t gone.tfm --as image -o out.nii", "gone.tfm: there is no such file"),
        ("moving.nii.gz -t flat.nii.gz --as image -o out.nii", "displacement field"),
        ("nan.nii.gz -t field.nii.gz --as image -o out.nii", "nan.nii.gz has no finite voxel"),
        ("flat.nii.gz -t field.nii.gz --as image -o out.nii", "flat.nii.gz is 2D"),
        ("moving.nii.gz -t shift.tfm --as image -o out.nii", "--reference"),
        ("moving.nii.gz -t field.nii.gz --as labels -o out.nii", "not a label map"),
        ("moving.nii.gz -t field.nii.gz --as image -o out.png", ".nii.gz"),
        ("moving.nii.gz -t field.nii.gz --as image -o points.csv/out.nii", "Cannot write"),
        ("moving.nii.gz -t field.nii.gz --as image -o moving.nii.gz --overwrite", "is an input"),
        ("moving.nii.gz -t field.nii.gz --as image -o out.nii --belongs-to fixed", "inverse_field"),
        ("points.csv -t shift.tfm --as points -o out.fcsv --belongs-to fixed --space ras", "keep their format"),
        ("points.csv -t shift.tfm --as points -o out.csv --space ras", "--belongs-to"),
        ("points.csv -t shift.tfm --as points -o out.csv --belongs-to fixed", "--space"),
        ("points.csv -t field.nii.gz --as points -o out.csv --belongs-to fixed --space voxel", "--reference"),
    ],
)
def test_bad_input_gives_a_message_and_changes_nothing(run, tmp_path, line, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run(line)
    assert result.exit_code == 1 and message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_help_imports_nothing_heavy():
    code = "import sys, adawarp_monai.cli.main; sys.exit(any(name in sys.modules for name in ('numpy', 'torch')))"
    subprocess.run([sys.executable, "-c", code], check=True)
