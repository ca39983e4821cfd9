import csv
import json
import os
import re
import socket
import subprocess
import sys
import weakref
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from typer.testing import CliRunner

from adawarp_monai import register
from adawarp_monai.cli.main import app
from adawarp_monai.workflows import cohort
from adawarp_monai.workflows.cohort_progress import digest
from tests.helpers import save_nifti, texture
from tests.results import save_shifted_pair

QUICK = "--rigid --initial none"
GOOD = ["a,a0.nii.gz,a1.nii.gz", "b,b0.nii.gz,b1.nii.gz"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The list and its files lie in `study`, which is not the working folder."""
    monkeypatch.chdir(tmp_path)
    Path("study").mkdir()
    for seed, case in enumerate("ab"):
        save_shifted_pair(Path("study"), (f"{case}0", f"{case}1"), seed)
    list_pairs(GOOD)
    return lambda line: CliRunner().invoke(app, ["batch", *line.split()], catch_exceptions=False)


@pytest.fixture
def registered(monkeypatch):
    """The fixed files that were registered. Each earlier result must be gone before the next case starts."""
    stems, results = [], weakref.WeakSet()

    def spy(fixed, **options):
        stems.append(fixed.name[:2] + " with a result still in memory" * len(results))
        results.add(result := register(fixed, **options))
        return result

    monkeypatch.setattr(cohort, "register", spy)
    return stems


def list_pairs(rows):
    Path("study/pairs.csv").write_text("\n".join(["name,fixed,moving", *rows]))


def summary():
    return list(csv.DictReader(Path("out/summary.csv").read_text("utf-8").splitlines()))


def test_bad_cases_are_recorded_and_come_first(run):
    list_pairs([GOOD[0], "=1+1<i>,a0.nii.gz,gone.nii", "half,a0.nii.gz,", "mixed #1,a0.nii.gz,b1.nii.gz"])
    result = run(f"study/pairs.csv -o out {QUICK}")
    assert result.exit_code == 1 and "gone.nii" in result.stderr and "no moving image" in result.stderr
    statuses = [("a", "pass"), ("'=1+1<i>", "error"), ("half", "error"), ("mixed #1", "fail")]
    assert [(row["name"], row["status"]) for row in summary()] == statuses
    page = Path("out/index.html").read_text("utf-8")
    assert "<i>" not in page and re.findall('class="status (.*?)"', page) == ["error", "error", "fail", "pass"]
    assert re.findall('href="(cases.*?)"', page) == ["cases/mixed%20%231/report.html", "cases/a/report.html"]
    assert [path.name for path in Path("out/cases/half").iterdir()] == ["error.txt"]


def test_a_rerun_redoes_only_what_is_unfinished_or_changed(run, registered):
    def redone(options=QUICK):
        registered.clear()
        assert run(f"study/pairs.csv -o out --no-report {options}").exit_code == 0
        return registered

    assert redone() == ["a0", "b0"]
    first = summary()
    list_pairs(GOOD[::-1])
    os.utime("study/a0.nii.gz", (0, 0))
    assert redone() == [] and summary() == first[::-1]
    Path("out/cases/b/field.nii.gz").write_bytes(b"cut off")
    Path("out/cases/b/.adawarp-partial-killed").mkdir()
    assert redone() == ["b0"] and not list(Path("out").rglob(".*"))
    save_shifted_pair(Path("study"), ("a0", "a1"), seed=9)
    assert redone() == ["a0"]
    assert redone(f"{QUICK} --fill nan") == ["b0", "a0"]
    assert redone(f"{QUICK} --fill nan") == []
    assert redone(f"{QUICK} --fill nan --overwrite") == ["b0", "a0"]


def test_the_data_behind_a_detached_header_counts(tmp_path):
    (tmp_path / "scan.mhd").write_text("ElementDataFile = scan.raw")
    (tmp_path / "scan.raw").write_text("1")
    before = digest(tmp_path / "scan.mhd")
    (tmp_path / "scan.raw").write_text("2")
    assert digest(tmp_path / "scan.mhd") != before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("study/gone.csv -o out", "gone.csv: there is no such file"),
        ("study/pairs.csv -o out --initial gone.tfm", "gone.tfm"),
        ("study/pairs.csv -o out --smoothness -1", "smoothness"),
        ("study/pairs.csv -o study", "--overwrite"),
        ("study/summary.csv -o study --overwrite", "is an input"),
    ],
)
def test_what_would_fail_every_case_stops_the_run(run, line, message):
    Path("study/summary.csv").write_bytes(Path("study/pairs.csv").read_bytes())
    before = set(Path().rglob("*"))
    result = run(line)
    assert result.exit_code == 1 and message in result.stderr and set(Path().rglob("*")) == before


def test_a_learn2reg_submission_warps_arrays_whatever_their_headers(run):
    scene, names = texture((30, 26, 24)), ["Task_0001_0000.nii.gz", "Task_0002_0000.nii.gz"]
    save_nifti(f"study/{names[0]}", scene[2:], np.diag([2.0, 2, 2, 1]))
    save_nifti(f"study/{names[1]}", scene[:, ::-1], nib.affines.from_matvec(np.diag([2.0, -2, 2]), (0, 50, 0)))
    Path("study/task.json").write_text(json.dumps({"registration_val": [{"fixed": names[0], "moving": names[1]}]}))
    for _ in range(2):  # a deleted submission is made again
        assert run(f"study/task.json -o out --learn2reg --no-report {QUICK}").exit_code == 0
        shifts = nib.load(path := Path("out/submission/disp_0001_0002.nii.gz")).get_fdata()
        path.unlink()
    warped = map_coordinates(scene[:, ::-1], np.indices(shifts.shape[:3]) + shifts.transpose(3, 0, 1, 2), order=1)
    np.testing.assert_allclose(warped[1:-1, 1:-1, 1:-1], scene[3:-1, 1:-1, 1:-1], atol=0.03)


def test_two_processes_share_the_cases(run):
    list_pairs([GOOD[0], "lost,gone.nii,a1.nii.gz", GOOD[1]])
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} --no-python"
    command = [sys.executable, *launch.split(), str(Path(sys.executable).with_name("adawarp"))]
    done = subprocess.run(
        [*command, *f"batch study/pairs.csv -o out --no-report {QUICK}".split()],
        capture_output=True,
        text=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]},  # loopback
        timeout=600,
    )
    assert done.returncode == 1 and sorted(re.findall(r"\[(\d)/3\]", done.stdout)) == ["1", "2", "3"], done.stderr
    assert [(row["name"], row["status"]) for row in summary()] == [("a", "pass"), ("lost", "error"), ("b", "pass")]
