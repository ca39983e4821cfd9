"""`register()` without a model."""

import json

import itk
import nibabel as nib
import numpy as np
import PIL.Image
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

import adawarp_monai as ada
from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import RAS_TO_LPS, Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.resampling import resample
from adawarp_monai.geometry.transform import moved
from adawarp_monai.io.itk_transforms import read_affine, write_affine
from tests.helpers import oblique_affine, oblique_grid, save_nifti, smooth_field, texture, warp_with_itk

GRID = oblique_grid((44, 52, 36), spacing=(-2, 1.7, 2.4))


def organs(grid, seed=0):
    """Blobs of several intensities inside an ellipsoid."""
    radius = np.linalg.norm((np.indices(grid.shape).T - (np.array(grid.shape) - 1) / 2) / grid.shape, axis=-1).T
    levels = np.floor(5 * texture(grid.shape, seed, 2.5)) + texture(grid.shape, seed + 1, 1)
    return Image((100 * (1 + levels) * np.clip(20 * (0.46 - radius), 0, 1)).astype(np.float32), grid)


def bent_pair(grid=GRID, amplitude=3.0):
    """A fixed image, a moving one, and the true field."""
    vectors = smooth_field(grid.shape, amplitude, width=7)
    vectors[:, 2] *= grid.shape[2] > 1
    moving, truth = organs(grid), Field(vectors, grid)
    return truth.warp(moving), moving, truth


def tissue_points(image):
    """Away from the smooth rim, along which no method can tell motion."""
    return image.grid.to_world(np.argwhere(ndimage.minimum_filter(image.array, 7) > 100)[::5])


def mean_error(field, points, expected):
    return np.linalg.norm(field.map_points(points) - expected, axis=1).mean()


def rigid(degrees, shift):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix(), shift
    return matrix


def carried(points, matrix):
    return points @ matrix[:3, :3].T + matrix[:3, 3]


@pytest.mark.parametrize(
    "contrast", [lambda v: v, lambda v: -v, lambda v: np.abs(v - 250)], ids=["same", "signed", "folded"]
)
def test_a_known_deformation_is_recovered_across_contrasts(contrast):
    fixed, moving, truth = bent_pair()
    far = rigid((8, -5, 10), (300, -200, 150))
    result, points = ada.register(fixed, Image(contrast(moving.array), moved(GRID, far))), tissue_points(fixed)
    assert np.linalg.norm(truth.map_points(points) - points, axis=1).mean() > 1.8
    assert mean_error(result.field, points, carried(truth.map_points(points), far)) < 0.8
    assert mean_error(result.inverse_field, result.field.map_points(points), points) < 0.1
    assert result.jacobian.array.min() > 0


def test_two_dimensions(tmp_path):
    grid = Grid((90, 77, 1), np.diag([0.5, -0.7, 1, 1]), spatial_dims=2)
    fixed, moving, truth = bent_pair(grid, 5)
    paths = [
        save_nifti(tmp_path / f"{n}.nii", image.array[..., 0], grid.affine) for n, image in enumerate((fixed, moving))
    ]
    result, points = ada.register(*paths), tissue_points(fixed)
    assert mean_error(result.field, points, truth.map_points(points)) < 0.25
    result.save(tmp_path / "out")
    warped = warp_with_itk(paths[1], tmp_path / "out/field.nii.gz")
    np.testing.assert_allclose(warped, nib.load(tmp_path / "out/warped.nii.gz").get_fdata(), atol=0.05)


@pytest.mark.parametrize("kind", ["rigid", "affine", "deformable"])
def test_a_reoriented_shifted_part_is_found(kind):
    fixed, far = organs(GRID), rigid((0, 0, 0), (-250, 90, 400))
    part = GRID.window((0, 18, 0), (44, 34, 36)).canonical()
    moving = Image(resample(fixed.tensor, GRID, part)[0, 0].numpy(), moved(part, far))
    result, points = ada.register(fixed, moving, transform=kind), tissue_points(fixed)
    points = points[GRID.to_indices(points)[:, 1] > 20]
    assert mean_error(result.field, points, carried(points, far)) < 0.3
    assert not result.valid.array[:, :15].any() and result.valid.array[5:-5, 22:-3, 5:-5].all()


def test_rigid_never_stretches_and_affine_does():
    fixed, stretch = organs(GRID), rigid((25, 0, 5), (9, 0, 0)) @ np.diag([1.12, 0.92, 1, 1])
    centre = moved(GRID, stretch).centre
    view = Grid((64, 64, 64), oblique_affine((2, 2, 2), (0, 0, 0), centre - 63))
    moving = Image(resample(fixed.tensor, moved(GRID, stretch), view, fill=0)[0, 0].numpy(), view)
    points = tissue_points(fixed)
    assert mean_error(ada.register(fixed, moving, transform="affine").field, points, carried(points, stretch)) < 0.4
    assert np.linalg.svd(ada.register(fixed, moving, transform="rigid").affine[:3, :3])[1] == pytest.approx(1)


def test_an_initial_transform_reaches_what_the_search_cannot(tmp_path):
    fixed, turn = organs(GRID), rigid((0, 170, 90), (5, 5, 5))
    write_affine(tmp_path / "start.tfm", turn @ rigid((2, 0, 0), (2, -1, 0)), 3)
    result, points = (
        ada.register(fixed, Image(fixed.array, moved(GRID, turn)), initial=tmp_path / "start.tfm"),
        tissue_points(fixed),
    )
    assert mean_error(result.field, points, carried(points, turn)) < 0.3
    assert np.array_equal(ada.register(*bent_pair()[:2], initial="none").affine, np.eye(4))


@pytest.mark.parametrize("how", ["fixed_mask", "moving_mask", "nan"])
def test_masked_and_nan_voxels_do_not_count(how):
    clean, side = organs(GRID), np.indices(GRID.shape)[1] < 20
    decoy = np.where(side, clean.array, np.roll(clean.array, 4, 0))  # the larger part has moved
    pair = [clean, Image(np.where(side, decoy, np.nan) if how == "nan" else decoy, GRID)]
    result = ada.register(*pair, transform="rigid", **({} if how == "nan" else {how: Image(side, GRID)}))
    points = tissue_points(Image(clean.array * side, GRID))
    assert mean_error(result.field, points, points) < 1
    assert np.isfinite(result.warped.array).all()


def test_an_image_registered_to_itself_stays_put():
    assert ada.register(organs(GRID), organs(GRID)).field.tensor.abs().max() < 0.1


def test_a_scanners_padding_is_not_anatomy():
    ct = Image(np.where(organs(GRID).array > 50, organs(GRID).array / 2 - 150, -1000), GRID)
    padded = Image(np.where(np.indices(GRID.shape)[0] > 12, ct.array, -3024), GRID)
    points = tissue_points(organs(GRID))
    assert mean_error(ada.register(padded, ct).field, points, points) < 0.5


def test_a_thin_slab_is_not_stretched():
    fixed, far = organs(GRID), rigid((0, 0, 0), (9, 4, -6))
    slab = Image(fixed.array[:, :, 17:20], moved(GRID.window((0, 0, 17), (44, 52, 3)), far))
    assert np.linalg.svd(ada.register(fixed, slab).affine[:3, :3])[1] == pytest.approx(1, abs=0.05)


def test_pictures_with_other_print_settings_and_palette_labels(tmp_path):
    pixels = (organs(Grid((90, 77, 1), np.eye(4), 2)).array[..., 0].T / 3).astype(np.uint8)
    labels = PIL.Image.fromarray(pixels // 90)
    labels.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])
    labels.save(tmp_path / "labels.png")
    PIL.Image.fromarray(pixels).save(tmp_path / "moving.png")
    PIL.Image.fromarray(pixels).save(tmp_path / "fixed.tif", dpi=(72, 72))
    result = ada.register(tmp_path / "fixed.tif", tmp_path / "moving.png", moving_labels=tmp_path / "labels.png")
    assert (pixels // 90 == result.warped_labels.maps["labels"].array[..., 0].T).mean() > 0.99


def test_every_run_is_the_same_and_the_options_act():
    pair, seen = bent_pair()[:2], []
    plain = ada.register(*pair).field.tensor

    def edges(image, grid):
        seen.append(grid.shape)
        return 4 * torch.cat(torch.gradient(image, dim=(2, 3, 4)), dim=1).abs()

    assert torch.equal(ada.register(*pair).field.tensor, plain)
    assert ada.GradientSmoothnessLoss()(
        ada.register(*pair, smoothness=100).field.tensor
    ) < 0.7 * ada.GradientSmoothnessLoss()(plain)
    assert 0 < (ada.register(*pair, features=edges).field.tensor - plain).abs().mean() < 0.4
    assert len(seen) == 2


def test_itk_reproduces_every_output(tmp_path):
    fixed, moving, _ = bent_pair()
    other = moved(GRID, rigid((0, 4, 0), (40, 0, 0)))
    paths = {
        "fixed": save_nifti(tmp_path / "fixed.nii.gz", fixed.array, GRID.affine),
        "moving": save_nifti(tmp_path / "moving.nii.gz", moving.array, other.affine),
        "moving_labels": save_nifti(
            tmp_path / "labels.nii.gz", (moving.array // 200 * 300).astype(np.int16), other.affine
        ),
    }
    result, out = ada.register(**paths, fill=-5), tmp_path / "out"
    result.save(out)
    saved = {
        name: np.asarray(nib.load(out / f"{name}.nii.gz").dataobj)
        for name in ("warped", "warped_labels", "valid", "jacobian")
    }
    through_itk = warp_with_itk(paths["moving"], out / "field.nii.gz", fill=-5)
    assert np.isclose(through_itk, saved["warped"], atol=0.05).mean() > 0.9999
    assert ((through_itk != -5) == saved["valid"]).mean() > 0.9999
    assert (
        warp_with_itk(paths["moving_labels"], out / "field.nii.gz", nearest=True) == saved["warped_labels"]
    ).mean() > 0.9999
    assert saved["warped_labels"].dtype == np.int16
    assert np.abs(warp_with_itk(paths["fixed"], out / "inverse_field.nii.gz") - moving.array).mean() < 8
    field = itk.imread(out / "field.nii.gz", itk.Vector[itk.F, 3])
    field["direction"], along_axes = np.eye(3), itk.array_view_from_image(field)
    along_axes[:] = along_axes @ (RAS_TO_LPS @ GRID.affine)[:3, :3] / GRID.spacing  # this filter assumes upright axes
    expected = itk.array_from_image(itk.displacement_field_jacobian_determinant_filter(field)).T
    np.testing.assert_allclose(saved["jacobian"][1:-1, 1:-1, 1:-1], expected[1:-1, 1:-1, 1:-1], atol=1e-3)
    np.testing.assert_allclose(read_affine(out / "affine.tfm"), result.affine, atol=1e-9)
    assert json.loads((out / "metrics.json").read_text())["settings"]["fill"] == -5

    with pytest.raises(FileExistsError, match="overwrite"):
        result.save(out)
    with pytest.raises(FileExistsError, match="is an input"):
        ada.register(paths["fixed"], out / "warped.nii.gz", transform="rigid").save(out, overwrite=True)
    (out / "notes.txt").touch()
    ada.register(paths["fixed"], paths["moving"], transform="rigid").save(out, overwrite=True)
    assert (out / "notes.txt").exists() and not (out / "warped_labels.nii.gz").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"moving": Image(np.full(GRID.shape, 3.0), GRID, "flat.nii")}, "flat.nii is blank"),
        ({"moving": Image(np.full(GRID.shape, np.nan), GRID, "void.nii")}, "void.nii has no finite"),
        ({"fixed_mask": Image(np.zeros(GRID.shape), GRID, "mask.nii")}, "mask.nii is empty"),
        ({"moving": Image(texture((9, 9, 1)), Grid((9, 9, 1), np.eye(4), 2), "plane.png")}, "plane.png is 2D"),
        (
            {
                "moving": Image(organs(GRID).array, moved(GRID, rigid((0, 0, 0), (900, 0, 0))), "far.nii"),
                "initial": "none",
            },
            "far.nii does not overlap",
        ),
        ({"fixed_points": np.zeros((2, 3)), "moving_points": np.zeros((3, 3)), "space": "ras"}, "one to one"),
        ({"smoothness": 0}, "positive"),
        ({"model": "acdc", "transform": "rigid"}, "deformable"),
        ({"model": "acdcc"}, "one of .*acdc"),
        ({"device": "xla"}, "Cannot use the device"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        ada.register(**{"fixed": organs(GRID), "moving": organs(GRID)} | options)


def test_real_files_of_every_kind_find_their_shifted_copies(real_data):
    names = (
        *(
            "nibabel/anatomical.nii",
            "nibabel/reoriented_anat_moved.nii",
            "nibabel/resampled_anat_moved.nii",
            "sct/t2.nii.gz",
        ),
        *(
            "elastix/2DMRI-T1_brain.mha",
            "elastix/3DCT_lung_baseline_small.mha",
            "elastix/fixed.mhd",
            "dcm_qa_sag/gre_5slices",
        ),
        *("pynrrd/BallBinary30x30x30.nrrd", "torchio/dicom"),
    )
    for name in names:
        image = ada.read_image(real_data / "formats" / name)
        far = rigid((0, 0, 0), (120, -75, 33 * (image.grid.spatial_dims == 3)))
        result = ada.register(image, Image(image.array, moved(image.grid, far)))
        points = image.grid.to_world(np.argwhere(image.array > np.nanmean(image.array))[::11])
        assert mean_error(result.field, points, carried(points, far)) < 1, name


def test_real_lungs(real_data):
    folder = real_data / "lung_pair"
    result = ada.register(
        *(folder / f"3DCT_lung_{visit}.mha" for visit in ("baseline", "followup")),
        **{f"{side}_points": folder / f"CT_3D_lung_{side}_point_set.txt" for side in ("fixed", "moving")},
    )
    assert np.linalg.norm(result.fixed_points_moved.ras - result.moving.points.ras, axis=1).mean() < 1.5
    assert np.linalg.norm(result.moving_points_moved.ras - result.fixed.points.ras, axis=1).mean() < 1.5
    assert result.warped.array[result.valid.array == 0].max() == -1000
