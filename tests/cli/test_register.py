import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from adawarp_monai.cli.main import app
from adawarp_monai.workflows import pair
from tests.helpers import save_nifti
from tests.results import save_shifted_pair

PAIR = "fixed.nii.gz moving.nii.gz"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_shifted_pair(tmp_path)
    return lambda line: CliRunner().invoke(app, ["register", *line.split()], catch_exceptions=False)


def test_every_output_without_importing_monai(run, tmp_path):
    (tmp_path / "fixed.csv").write_text("x,y,z\n12,12,12\n")
    (tmp_path / "moving.csv").write_text("x,y,z\n14,12,12\n")
    line = f"{PAIR} -o out --space voxel" + "".join(
        f" --{side}-labels labels_{side}.nii.gz --{side}-points {side}.csv" for side in ("fixed", "moving")
    )
    code = "import sys, adawarp_monai.cli.main as cli; cli.app(standalone_mode=False); sys.exit('monai' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "register", *line.split()], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("Passed"), done.stderr
    assert {path.name.split(".")[0] for path in (tmp_path / "out").iterdir()} == {
        *("warped", "field", "inverse_field", "affine", "jacobian", "valid", "warped_labels", "metrics", "report"),
        *("fixed_points_moved", "moving_points_moved"),
    }
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert metrics["labels"]["dice_before"] == 0.75 and metrics["labels"]["dice_after"] > 0.95
    assert metrics["landmarks"]["mean_mm_before"] == 4 and metrics["landmarks"]["mean_mm_after"] < 0.5


def test_overwriting_replaces_the_whole_result_and_keeps_other_files(run, tmp_path):
    assert run(f"{PAIR} -o . --rigid").exit_code == 0 and (tmp_path / "report.html").exists()
    assert run(f"{PAIR} -o . --affine --no-report --fill 7 --overwrite").exit_code == 0
    settings = json.loads((tmp_path / "metrics.json").read_text())["settings"]
    assert (settings["transform"], settings["fill"]) == ("affine", 7)
    assert (tmp_path / "fixed.nii.gz").exists() and not (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gone.nii moving.nii.gz -o out", "gone.nii: there is no such file"),
        ("fixed.nii.gz warped.nii.gz -o out", "warped.nii.gz is blank"),
        (f"{PAIR} -o out --fixed-mask warped.nii.gz", "warped.nii.gz is empty"),
        (f"{PAIR} -o out --initial gone.tfm", "gone.tfm"),
        (f"{PAIR} -o out --rigid --affine", "not both"),
        (f"{PAIR} -o out --smoothness 0", "smoothness"),
        (f"{PAIR} -o out --device abacus", "abacus"),
        ("gone.nii gone.nii -o .", "--overwrite"),  # the output is checked first
        ("gone.nii gone.nii -o fixed.nii.gz/out", "Cannot write"),
        (f"{PAIR} -o . --overwrite --initial affine.tfm", "affine.tfm is an input"),
    ],
)
def test_bad_input_gives_a_message_and_changes_nothing(run, tmp_path, line, message):
    save_nifti("warped.nii.gz", np.zeros((28, 26, 24)), np.eye(4))
    (tmp_path / "affine.tfm").touch()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run(line)
    assert result.exit_code in (1, 2) and message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_full_disk_at_the_report_leaves_no_output(run, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(pair, "write_report", refuse)
    before = set(tmp_path.iterdir())
    assert run(f"{PAIR} -o out --rigid").exit_code == 1 and set(tmp_path.iterdir()) == before
