"""`register()` on abdomens, brains and a lung, from files, against ConvexAdam and ANTs."""

import tempfile
from functools import partial

import nibabel as nib
import numpy as np
from scipy.stats import ttest_rel

import adawarp_monai as ada
from adawarp_monai.datasets.learn2reg import Learn2Reg
from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.transform import Transform
from adawarp_monai.io.itk_transforms import read_affine
from adawarp_monai.io.points import read_points
from adawarp_monai.metrics.overlap import hd95_by_label
from adawarp_monai.metrics.regularity import folded_share, sd_log_jacobian
from tests.benchmarks.harness import data_folder, header, row
from tests.benchmarks.hearts import contest, contest_header, ours, score
from tests.benchmarks.peers import ants_syn, convex_adam
from tests.helpers import smooth_field


def validation_pairs(name):
    return Learn2Reg(data_folder() / name).pairs("validation")


def by_shared_labels(field, case):
    """Dice, the folded share, HD95 and SDlogJ."""
    fixed, moving = (ada.read_image(case[f"{side}_label"]) for side in ("fixed", "moving"))
    labels = np.intersect1d(fixed.array, moving.array)[1:]
    distances = hd95_by_label(field.warp_labels(moving).array, fixed.array, labels, fixed.grid.spacing)
    return *score(field, fixed, moving, labels), np.nanmean(distances), sd_log_jacobian(field.jacobian().tensor[0, 0])


def paired_tests(scores):
    """Of the first contender against each other one. The 12 pairs come from 4 subjects, so p is optimistic."""
    header("Method", "HD95, mm", "SDlogJ", "p, Dice", "p, HD95")
    first = next(iter(scores.values()))
    for name, values in scores.items():
        tests = ["" if values is first else f"{ttest_rel(first[:, c], values[:, c]).pvalue:.1g}" for c in (0, 2)]
        row(name, f"{values[:, 2].mean():.2f}", f"{values[:, 3].mean():.3f}", *tests)


def by_landmarks(field, case):
    folder = case["fixed"].parent
    fixed, moving = (read_points(folder / f"CT_3D_lung_{side}_point_set.txt").ras for side in ("fixed", "moving"))
    lungs = ada.read_image(folder / "3DCT_lung_baseline_mask.mha").tensor
    return np.linalg.norm(field.map_points(fixed) - moving, axis=1).mean(), 100 * folded_share(
        field.jacobian().tensor, lungs
    )


def ants(scorer, folder, **settings):
    def scored(paths, case):
        deformation = ada.read_field(paths[0])
        return scorer(Transform(read_affine(paths[1]), deformation).field_on(deformation.grid), case)

    return partial(ants_syn, folder=folder, **settings), scored


def tuned_convex_adam(*paths):
    return convex_adam(*(nib.load(path).get_fdata(dtype=np.float32) for path in paths))


def inverse_error(case, mask):
    """The mean distance from the start after the field and its inverse, over `mask`, where the field is valid."""
    result = ada.register(case["fixed"], case["moving"], progress=False)
    points = result.field.grid.to_world(np.argwhere((ada.read_image(mask).array > 0) & (result.valid.array > 0))[::7])
    return np.linalg.norm(result.inverse_field.map_points(result.field.map_points(points)) - points, axis=1).mean()


def added_deformation(model=None):
    """Deforms the T1 scan by a known field; registering the PD scan to it should change by just that field."""
    t1, pd = (ada.read_image(data_folder() / f"brain_t1_pd/chris_{name}.nii.gz") for name in ("t1", "PD"))
    coarse = t1.grid.with_spacing(4)
    known = Field(smooth_field(coarse.shape, 2.5, width=6), coarse).on(t1.grid)
    bent = known.warp(t1)
    before, after = (ada.register(fixed, pd, model, progress=False) for fixed in (t1, Image(bent.array, t1.grid)))
    points = t1.grid.to_world(np.argwhere((bent.array > 0.15 * bent.array.max()) & (after.valid.array > 0))[::50])
    truth = known.map_points(points)
    rigid = ada.register(t1, pd, transform="rigid", progress=False)
    found = after.field.map_points(points)
    errors = [np.linalg.norm(found - other.field.map_points(truth), axis=1).mean() for other in (before, rigid)]
    row(f"A known deformation of {np.linalg.norm(truth - points, axis=1).mean():.1f} mm, T1 to PD", f"{errors[0]:.2f}")
    row("The same, if the two scans truly differ only rigidly", f"{errors[1]:.2f}")


def our_forms(forms):
    return {name: (partial(ours, **options), by_shared_labels) for name, options in forms.items()}


def main():
    abdomens, brains = validation_pairs("AbdomenCTCT"), validation_pairs("BrainMR")
    lung = {
        side: data_folder() / f"lung_pair/3DCT_lung_{name}.mha"
        for side, name in (("fixed", "baseline"), ("moving", "followup"))
    }
    contest_header("Abdomen CT, 12 pairs")
    peer = (
        tuned_convex_adam,
        lambda field, case: by_shared_labels(Field(field, ada.read_image(case["fixed"]).grid), case),
    )
    segmenter = ada.SegmenterFeatures("abdomen", mind=False)
    forms = {
        "`abdomen`": {"model": "abdomen"},
        "`abdomen`, refined": {"model": "abdomen", "refine": True},
        "Ada-SAMConvex": {"features": segmenter},
        "SAMConvex": {"features": segmenter, "bilateral": False},
        "No model": {},
        "No model, Gaussian for the bilateral filter": {"bilateral": False},
    }
    paired_tests(contest(our_forms(forms) | {"Tuned ConvexAdam": peer}, abdomens))
    with tempfile.TemporaryDirectory() as folder:
        contest_header("Brain MR, 12 pairs")
        forms = {"`brain`": {"model": "brain"}, "`brain`, refined": {"model": "brain", "refine": True}, "No model": {}}
        peer = ants(by_shared_labels, folder, reg_iterations=(40, 20, 10))
        paired_tests(contest(our_forms(forms) | {"ANTs SyN (40, 20, 10)": peer}, brains))
        contest_header("Lung CT, 1 pair", "Landmark error, mm")
        contest({"Ours": (ours, by_landmarks), "ANTs SyN": ants(by_landmarks, folder)}, [lung])
    header("Check", "Mean error, mm")
    for name, cases in (("abdomen", abdomens[::3]), ("brain", brains[::3])):
        row(
            f"Field, then inverse: {name}, 4 pairs",
            f"{np.mean([inverse_error(case, case['fixed_label']) for case in cases]):.3f}",
        )
    row(
        "Field, then inverse: lung",
        f"{inverse_error(lung, data_folder() / 'lung_pair/3DCT_lung_baseline_mask.mha'):.3f}",
    )
    added_deformation()
