import numpy as np
import pytest

from adawarp_monai.datasets.cases import cardiac_cases
from adawarp_monai.datasets.phantoms import phantom_case


@pytest.fixture
def official(tmp_path):
    """The names of the official download; the files are empty."""
    for number in range(1, 104):
        folder = tmp_path / "database" / ("training" if number <= 100 else "testing") / f"patient{number:03d}"
        folder.mkdir(parents=True)
        (folder.parent / "MANDATORY_CITATION.md").touch()
        (folder / "Info.cfg").write_bytes(b"ED: 4\r\nES: 11\r\nGroup: DCM\r\nNbFrame: 30\r\n")
        for name in ("4d", "frame04", "frame04_gt", "frame11", "frame11_gt"):
            (folder / f"{folder.name}_{name}.nii.gz").touch()
    return tmp_path


def test_the_official_layout_splits_as_in_the_paper(official):
    training, validation, testing = (cardiac_cases(official, split) for split in ("training", "validation", "testing"))
    assert [int(case["name"][-3:]) for case in validation] == [
        18,
        19,
        20,
        38,
        39,
        40,
        58,
        59,
        60,
        78,
        79,
        80,
        98,
        99,
        100,
    ]
    assert len({case["name"] for case in training + validation}) == len(training) + 15 == 100
    assert [case["name"] for case in testing] == ["patient101", "patient102", "patient103"]
    assert testing[0]["moving_label"].endswith("patient101_frame11_gt.nii.gz")


def test_training_without_labels_needs_no_mask(official):
    (official / "database/training/patient007/patient007_frame04_gt.nii.gz").unlink()
    assert all(case.keys() == {"name", "fixed", "moving"} for case in cardiac_cases(official, "training", labels=False))
    with pytest.raises(FileNotFoundError, match="patient007_frame04_gt"):
        cardiac_cases(official, "training")


def test_a_broken_folder_is_named_and_never_replaced_by_phantoms(official):
    (official / "database/testing/patient102/Info.cfg").write_text("ED: 4\n")
    with pytest.raises(ValueError, match=r"patient102.Info\.cfg"):
        cardiac_cases(official, "testing")
    with pytest.raises(FileNotFoundError, match="patient001"):
        cardiac_cases(official / "database/training/patient001", "testing")
    with pytest.raises(ValueError, match="empty string"):
        cardiac_cases("", "training")


@pytest.mark.parametrize("seed", range(6))
def test_phantoms_repeat_and_beat(seed):
    case = phantom_case(seed)
    assert np.array_equal(case["moving"].array, phantom_case(seed)["moving"].array)
    diastole, systole, image = case["fixed_label"].array, case["moving_label"].array, case["fixed"].array
    assert np.unique(diastole).tolist() == [0, 1, 2, 3]
    assert (systole == 3).sum() < (diastole == 3).sum()
    assert image[diastole == 3].mean() > 1.3 * image[diastole == 2].mean()
