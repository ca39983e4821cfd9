import json
from pathlib import Path

import pytest

from adawarp_monai.workflows.cohort_cases import read_cases
from adawarp_monai.workflows.submission import submission_name


def cases_of(tmp_path, text, name="pairs.csv", split=None):
    (tmp_path / name).write_text(text, "utf-8", newline="")
    return read_cases(tmp_path / name, split)


@pytest.mark.parametrize(
    "text",
    [
        'name,fixed,moving,fixed_labels\n007,a/é 1.nii,"b,2.nii",c.nii\n',
        "\ufeffsep=;\r\nCase ID;Fixed;Moving;Fixed Label;;\r\n007;a\\é 1.nii;b,2.nii;c.nii;;\r\n;;;;;\r\n",
        "My study\n\nmoving image\tage\t fixed-labels\tFIXED\tid\nb,2.nii \t61\tc.nii\ta/é 1.nii\t007",
    ],
)
def test_csv_as_spreadsheets_save_it(tmp_path, text):
    (case,) = cases_of(tmp_path, text)
    files = {"fixed": "a/é 1.nii", "moving": "b,2.nii", "fixed_labels": "c.nii"}
    assert case.name == "007" and case.files == {role: tmp_path / file for role, file in files.items()}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.nii,b.nii\n", "no header line"),
        ("fixed,moving\n", "no pairs"),
        ("fixed,moving,fixed_lables\na,b,c\n", "'fixed_lables' is repeated or unknown"),
        ("fixed,moving\na,b\na,1.nii,b\n", "line 3 has more cells"),
    ],
)
def test_bad_lists(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"pairs.csv.*{message}"):
        cases_of(tmp_path, text)


def test_folders_are_distinct_and_stay_inside(tmp_path):
    rows = [",p1/t0.nii.gz,p1/t1.nii.gz", ",p2/t0.nii.gz,p2/t1.nii.gz", ",a.mha,b.mha", "../x,a,b", "Y,a,b", "y,a,b"]
    folders = [case.folder for case in cases_of(tmp_path, "\n".join(["name,fixed,moving", *rows]))]
    assert folders == ["p1_t0__p1_t1", "p2_t0__p2_t1", "a__b", "_x", "Y", "y_2"]


def test_learn2reg_takes_the_files_that_are_there(tmp_path):
    scans = [{"image": f"./{n}.nii.gz", "label": f"./l{n}.nii.gz", "keypoints": f"./k{n}.nii.gz"} for n in "ab"]
    for name in ("la.nii.gz", "ka.csv", "kb.csv"):
        (tmp_path / name).touch()
    text = json.dumps({"training": scans, "registration_val": [{"fixed": "a.nii.gz", "moving": "./b.nii.gz"}]})
    (case,) = cases_of(tmp_path, text, "task.json")
    assert [path.name for path in case.files.values()] == ["a.nii.gz", "b.nii.gz", "la.nii.gz", "ka.csv", "kb.csv"]
    with pytest.raises(ValueError, match="--split are: registration_val"):
        cases_of(tmp_path, text, "task.json", "registration_test")


@pytest.mark.parametrize(
    ("fixed", "moving", "name"),
    [
        ("0001_0000", "0004_0000", "0001_0004"),
        ("0101_0000", "0101_0001", "0101_0101"),
        ("0002_0001", "0002_0000", "0002_0001_0002_0000"),
    ],
)
def test_submission_names(fixed, moving, name):
    assert submission_name(Path(f"Task_{fixed}.nii.gz"), Path(f"Task_{moving}.nii.gz")) == f"disp_{name}.nii.gz"


def test_official_lists(real_data):
    lists = ("NLST_dataset.json", "OASIS_dataset.json", "NLST_VAL_evaluation_config.json")
    assert [len(read_cases(real_data / "formats/learn2reg" / name)) for name in lists] == [10, 19, 10]
