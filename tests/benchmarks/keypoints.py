"""Dense fields from keypoints, against SciPy's thin-plate spline."""

import numpy as np

import adawarp_monai as ada
from tests.benchmarks.harness import data_folder, header, measure, race, row
from tests.keypoint_cases import field_error, lung_case, sliding_case, spline, spline_error, spoil


def densified(case):
    return ada.densify(case.guide, case.fixed, case.moving, "ras")


def errors(title, cases):
    ours, theirs = np.mean([(field_error(densified(case), case), spline_error(case)) for case in cases], axis=0)
    row(title, f"{ours:.2f}", f"{theirs:.2f}")


def accuracy():
    header("Mean error, mm", "`densify`", "Spline")
    for number in (1, 2):
        case = lung_case(data_folder(), number)
        errors(f"LungCT {number}, at the landmarks", [case])
        errors("The same, with 5% of the matches 15 to 40 mm off", [spoil(case, 0.05)[0]])
    for title, options in {
        "Within 5 mm of a sliding wall: 400 keypoints, a mask as guide": {},
        "The same, with a textured, noisy image as guide": {"guide": "image"},
        "The mask, with 1 mm of noise on each coordinate": {"noise": 1},
        "The mask, with 40 keypoints": {"count": 40},
    }.items():
        errors(title, [sliding_case(seed=seed, **options) for seed in range(10, 15)])


def speed_row(case):
    voxels = case.guide.grid.to_world(np.indices(case.guide.grid.shape).reshape(3, -1).T)
    ours = race({"ours": lambda: densified(case)}, rounds=3)["ours"][0]
    theirs = measure(lambda: spline(case.fixed, case.moving)(voxels))[0]
    return len(case.fixed), f"{ours:.2f}", f"{theirs:.1f}", f"{theirs / ours:.0f}x"


def main():
    accuracy()
    header("The whole field, from arrays in memory", "Keypoints", "`densify`, s", "Spline, s", "Ratio")
    for number in (1, 2):
        row(f"LungCT {number}", *speed_row(lung_case(data_folder(), number)))
