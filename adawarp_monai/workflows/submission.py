"""Fields in the form that Learn2Reg's evaluation reads."""

import re
from pathlib import Path

import nibabel as nib
import numpy as np

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.resampling import map_vectors
from adawarp_monai.geometry.transform import voxel_positions
from adawarp_monai.io.atomic import staged_file


def submission_name(fixed: Path, moving: Path) -> str:
    """The evaluation looks for the short name when the modalities are the same, or are the first and the second."""
    numbers: list[str] = []
    for path in (fixed, moving):
        if not (found := re.search(r"(\d{4})_(\d{4})\.nii(\.gz)?$", path.name)):
            raise ValueError(f"{path} is not named as Learn2Reg's images are, like Task_0001_0000.nii.gz.")
        numbers += found.groups()[:2]
    short = numbers[1] == numbers[3] or numbers[1::2] == ["0000", "0001"]
    return f"disp_{'_'.join(numbers[::2] if short else numbers)}.nii.gz"


def write_submission(path: Path, field: Field, moving: Grid) -> None:
    """`(X, Y, Z, 3)`: each fixed voxel's index in the moving array, minus its own. The evaluation reads no header."""
    matrix = field.grid.indices_in(moving)
    shifts = map_vectors(field.tensor, matrix)[0].movedim(0, -1)
    shifts = shifts + voxel_positions(matrix - np.eye(4), field.grid.shape, shifts)
    with staged_file(path) as staging:
        nib.Nifti1Image(shifts.cpu().numpy(), field.grid.affine).to_filename(staging)
