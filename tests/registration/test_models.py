"""`register()` and tracking with the shipped heart models."""

import itertools

import itk
import nibabel as nib
import numpy as np
import pytest
import torch

import adawarp_monai as ada
from adawarp_monai.datasets.phantoms import phantom_case
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.resampling import resample
from adawarp_monai.geometry.transform import moved
from adawarp_monai.metrics.overlap import dice_by_label
from adawarp_monai.networks.frozen import freeze
from adawarp_monai.networks.inference import autocast
from adawarp_monai.registration.tracking import track_frames
from tests.helpers import oblique_affine, save_nifti, warp_with_itk

CASE = phantom_case(1003, size=96)
GRID = CASE["fixed"].grid


def dice(field, case=CASE):
    warped = field.on(case["fixed"].grid).warp_labels(case["moving_label"])
    return np.nanmean(dice_by_label(warped.array, case["fixed_label"].array, [1, 2, 3]))


def on(grid, image, mode="linear"):
    return Image(resample(image.tensor, image.grid, grid, mode=mode, fill=0)[0, 0].numpy(), grid)


@pytest.fixture(scope="module")
def plain():
    return ada.register(CASE["fixed"], CASE["moving"], "acdc")


def test_frames_of_one_cine_are_registered_but_not_prealigned(plain):
    assert np.array_equal(plain.affine, np.eye(4))
    assert (
        dice(plain.field)
        > dice_by_label(CASE["moving_label"].array, CASE["fixed_label"].array, [1, 2, 3]).mean() + 0.15
    )
    assert not ada.register(CASE["fixed"], CASE["fixed"], "acdc").field.tensor.any()


def test_itk_applies_the_saved_field_to_oblique_flipped_files(tmp_path):
    affines = (
        oblique_affine((-1.6, 1.9, 9), (50, 20, -70)),
        oblique_affine((-1.6, 1.9, 9), (50, 20, -70))[:, [2, 0, 1, 3]],
    )
    fixed = save_nifti(tmp_path / "fixed.nii.gz", 900 * CASE["fixed"].array, affines[0])
    moving = save_nifti(tmp_path / "moving.nii.gz", 900 * CASE["moving"].array.transpose(2, 0, 1), affines[1])
    ada.register(str(fixed), moving, "acdc").save(tmp_path / "out")
    warped = nib.load(tmp_path / "out/warped.nii.gz")
    assert (
        np.isclose(warp_with_itk(moving, tmp_path / "out/field.nii.gz"), warped.get_fdata(), atol=0.1).mean() > 0.9999
    )
    assert np.abs(warped.get_fdata() - 900 * CASE["moving"].array).mean() > 5
    np.testing.assert_allclose(warped.affine, affines[0], atol=1e-4)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3)))[1::2])
def test_storage_order_changes_nothing(plain, order):
    flip = np.diag([-1.0, 1, -1, 1])
    flip[:3, 3] = (GRID.shape[0] - 1, 0, GRID.shape[2] - 1)
    grid = Grid(tuple(GRID.shape[axis] for axis in order), (GRID.affine @ flip)[:, [*order, 3]])
    field = ada.register(on(grid, CASE["fixed"]), on(grid, CASE["moving"]), "acdc").field
    torch.testing.assert_close(field.on(GRID).tensor, plain.field.tensor, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("slices", "thickness"), [(1, 10), (2, 5), (20, 5), (20, 10)])
def test_any_stack_works(slices, thickness):
    whole = GRID.with_spacing((1.4, 1.4, thickness))
    grid = whole.centred((*whole.shape[:2], slices))
    case = {key: on(grid, CASE[key], "nearest" if "label" in key else "linear") for key in CASE if key != "name"}
    before = np.nanmean(dice_by_label(case["moving_label"].array, case["fixed_label"].array, [1, 2, 3]))
    assert dice(ada.register(case["fixed"], case["moving"], "acdc").field, case) > before + 0.1


@pytest.mark.parametrize("where", ["header", "voxels", "padded"])
def test_another_visit_is_prealigned(plain, where):
    shift, case = np.eye(4), dict(CASE)
    shift[:3, 3] = (140, -60, 20) if where == "header" else (27, -18, 0)
    for key in ("moving", "moving_label"):
        case[key] = Image(CASE[key].array, moved(GRID, shift))
        case[key] = case[key] if where == "header" else on(GRID, case[key], "nearest")
    grid = GRID.window((0, 0, 0), (200, 170, GRID.shape[2]))
    images = [on(grid, case[side]) if where == "padded" else case[side] for side in ("fixed", "moving")]
    result = ada.register(*images, "acdc")
    assert dice(result.field, case) > dice(plain.field) - 0.04


def test_a_file_of_one_slice_is_registered_and_tracked_within_its_plane():
    middle, flat = GRID.shape[2] // 2, Grid((*GRID.shape[:2], 1), GRID.affine, spatial_dims=2)
    case = {key: Image(image.array[..., [middle]], flat) for key, image in CASE.items() if key != "name"}
    field = ada.register(case["fixed"], case["moving"], "acdc").field
    assert dice(field, case) > 0.8 and not field.tensor[:, 2].any()
    tracked = track_frames([case["fixed"], case["moving"]], 0, "acdc")[1].from_reference
    torch.testing.assert_close(tracked.field_on(flat).tensor, field.tensor, atol=0.1, rtol=0)


def test_refinement_recovers_what_the_network_was_not_trained_for():
    inverted = Image(1 - CASE["moving"].array, GRID)
    alone, refined = (ada.register(CASE["fixed"], inverted, "acdc", initial="none", refine=r) for r in (False, True))
    assert dice(refined.field) > dice(alone.field) + 0.03


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (Image(CASE["fixed"].array, Grid(GRID.shape, np.eye(4)), "brain.nii"), "brain.nii.*slice spacing is 1 mm"),
        (Image(np.where(CASE["fixed_label"].array > 0, 50, -1000), GRID, "chest.nii"), "chest.nii.*CT"),
    ],
)
def test_other_scans_are_refused_unless_forced(image, message):
    with pytest.raises(ValueError, match=message):
        ada.register(image, image, "acdc")
    assert ada.register(image, image, "acdc", force=True).field.grid is image.grid


def test_tracking_gives_the_fields_of_register(plain):
    tracked = track_frames([CASE["moving"], CASE["fixed"]], 1, "acdc")
    reverse = ada.register(CASE["moving"], CASE["fixed"], "acdc")
    for transform, expected in ((tracked[0].from_reference, plain), (tracked[0].to_reference, reverse)):
        assert (transform.field_on(GRID).tensor - expected.field.tensor).abs().mean() < 0.01
    assert not tracked[1].to_reference.field_on(GRID).tensor.any()


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.02)])
def test_the_frozen_network_is_the_same_function(precision, tolerance):
    network, pair = (
        ada.load_model("acdc_supervised").network,
        torch.cat([CASE["moving"].tensor, CASE["fixed"].tensor], 1),
    )
    expected = network(pair)
    with autocast(pair.device, precision):
        assert (freeze(network, getattr(torch, precision))(pair) - expected).abs().mean() < tolerance


def test_outputs_overlay_a_real_file_whose_header_contradicts_itself(real_data, tmp_path):
    fixed, moving = (real_data / f"acdc/training/patient001/patient001_frame{n}.nii.gz" for n in ("01", "12"))
    ada.register(fixed, moving, "acdc").save(tmp_path)
    for name in ("warped", "field"):
        assert np.array_equal(nib.load(tmp_path / f"{name}.nii.gz").affine, nib.load(fixed).affine)
        ours, theirs = itk.imread(tmp_path / f"{name}.nii.gz"), itk.imread(fixed)
        assert all(np.array_equal(ours[key], theirs[key]) for key in ("origin", "spacing", "direction"))
    assert (
        np.isclose(
            warp_with_itk(moving, tmp_path / "field.nii.gz"),
            nib.load(tmp_path / "warped.nii.gz").get_fdata(),
            atol=0.05,
        ).mean()
        > 0.9999
    )
