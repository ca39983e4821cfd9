import numpy as np
import pytest

import adawarp_monai as ada
from adawarp_monai.workflows.examples import write_examples


def test_the_landmarks_lie_in_the_lungs_and_a_users_scan_is_never_replaced(tmp_path):
    write_examples(tmp_path)
    lungs = ada.read_image(tmp_path / "fixed_labels.nii.gz")
    voxels = lungs.grid.to_indices(np.loadtxt(tmp_path / "fixed_points.csv", delimiter=",", skiprows=1))
    assert len(voxels) == 50 and lungs.array[tuple(voxels.round().astype(int).T)].all()

    (tmp_path / "fixed.nii.gz").write_text("mine")
    with pytest.raises(FileExistsError, match="--overwrite"):
        write_examples(tmp_path)
    assert (tmp_path / "fixed.nii.gz").read_text() == "mine"
