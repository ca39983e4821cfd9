import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

from adawarp_monai import apply_transforms, read_image
from tests.io import samples
from tests.io.samples import field_transform, oblique, save, voxels


def write_transform(transform, path):
    sitk.WriteTransform(transform, str(path))
    return path


@pytest.fixture(params=[3, 2], ids=["3D", "2D"])
def case(request, tmp_path):
    """Two images, a chain of a field, an affine and a second field, and the same chain as ITK composes it."""
    dims = request.param
    size = (16, 14, 12)[:dims]
    affine = sitk.AffineTransform((np.eye(dims) + 0.1 * np.eye(dims, k=1)).ravel().tolist(), (1, -2, 1)[:dims])
    files = [
        save(oblique(size, 0, dims), tmp_path / "first.nii.gz"),
        write_transform(affine, tmp_path / "affine.mat"),
        save(oblique([n + 8 for n in size], 2, dims), tmp_path / "second.mha"),
    ]
    chain = sitk.CompositeTransform([field_transform(files[2]), affine, field_transform(files[0])])
    return oblique(size, 0), oblique(size, 1), files, chain


@pytest.mark.parametrize("form", ["files", "composite", "one field"])
def test_images_as_itk_resamples_them(tmp_path, case, form):
    fixed, moving, files, chain = case
    if form == "composite":
        files = write_transform(chain, tmp_path / "chain.h5")
    elif form == "one field":
        files, chain = files[0], field_transform(files[0])
    for n, reference in enumerate((None, oblique(fixed.GetSize(), 5))):
        output = tmp_path / f"out{n}.nii.gz"
        apply_transforms(moving, files, "image", output, reference=reference, fill=-7)
        expected = sitk.Resample(moving, fixed if reference is None else reference, chain, sitk.sitkLinear, -7)
        written = sitk.ReadImage(str(output))
        np.testing.assert_allclose(voxels(written), voxels(expected), atol=1e-3)
        np.testing.assert_allclose(samples.ras_affine(written), samples.ras_affine(expected), atol=1e-4)


def test_labels_keep_values_and_type(tmp_path, case):
    fixed, moving, files, chain = case
    labels = sitk.Cast(moving > 0, sitk.sitkUInt32) * 4_000_000_001
    apply_transforms(save(labels, tmp_path / "labels.nrrd"), files, "labels", tmp_path / "out.nii")
    expected = sitk.Resample(labels, fixed, chain, sitk.sitkNearestNeighbor)
    np.testing.assert_array_equal(voxels(sitk.ReadImage(str(tmp_path / "out.nii"))), voxels(expected), strict=True)


def test_points_go_either_way(case):
    fixed, moving, files, chain = case
    indices = np.random.default_rng(0).uniform(4, 8, (10, fixed.GetDimension()))
    lps = [chain.TransformPoint(fixed.TransformContinuousIndexToPhysicalPoint(index)) for index in indices.tolist()]
    expected = [moving.TransformPhysicalPointToContinuousIndex(point) for point in lps]
    there = apply_transforms(indices, files, "points", belongs_to="fixed", space="voxel", reference=moving)
    back = apply_transforms(expected, files, "points", belongs_to="moving", space="voxel", image=moving)
    np.testing.assert_allclose(there.coordinates(read_image(moving).grid), expected, atol=1e-3)
    np.testing.assert_allclose(back.coordinates(read_image(fixed).grid), indices, atol=1e-2)


def test_points_beyond_the_field_are_reported(tmp_path):
    field, options = oblique(components=3), {"belongs_to": "moving", "space": "ras"}
    with pytest.warns(UserWarning, match="1 of the 2 points.*number 2"):
        apply_transforms([[0, 0, 0], [900, 0, 0]], field, "points", **options)
    with pytest.raises(ValueError, match="does not reach"):
        apply_transforms([[900, 0, 0]], field, "points", **options)


def test_a_b_spline(tmp_path):
    image = oblique((40, 30))
    spline = sitk.BSplineTransformInitializer(image, [3, 3])
    spline.SetParameters(np.random.default_rng(0).normal(0, 2, 72).tolist())
    moved = apply_transforms(image, write_transform(spline, tmp_path / "a.tfm"), reference=image)
    expected = sitk.Resample(image, spline)
    np.testing.assert_allclose(moved.array[4:-4, 4:-4, 0], voxels(expected)[4:-4, 4:-4], atol=0.02)


def test_an_affine_carries_the_fixed_image_back(tmp_path):
    image, turn = oblique(), sitk.Euler3DTransform((0, 0, 0), 0.1, 0.2, 0.3, (1, 2, 3))
    moved = apply_transforms(image, write_transform(turn, tmp_path / "a.tfm"), reference=image, belongs_to="fixed")
    np.testing.assert_allclose(moved.array, voxels(sitk.Resample(image, turn.GetInverse())), atol=1e-3)


def test_outside_a_ct_is_air_and_so_is_nan():
    array = np.full((20, 20, 20), -1000, np.float32)
    array[4:16, 4:16, 4:16], array[10, 0, 0] = 40, np.nan
    ct = nib.Nifti1Image(array, np.eye(4))
    moved = apply_transforms(ct, nib.affines.from_matvec(np.eye(3), (8, 0, 0)), reference=ct)
    assert set(np.unique(moved.array)) == {-1000, 40}


@pytest.mark.parametrize("suffix", [".nii", ".mha"])
def test_undefined_vectors_give_the_fill(tmp_path, suffix):
    vectors = np.zeros((8, 8, 8, 3), np.float32)
    vectors[..., 5:, :] = np.finfo(np.float32).max
    field = save(sitk.GetImageFromArray(vectors, isVector=True), tmp_path / f"field{suffix}")
    for chain in ([field], [field, np.eye(4)]):
        moved = apply_transforms(sitk.Image(8, 8, 8, sitk.sitkFloat32) + 1, chain, fill=9)
        np.testing.assert_array_equal(moved.array[:, 3, 3], [1] * 5 + [9] * 3)


@pytest.mark.parametrize("drawn_on_ct", [True, False])
def test_dose_and_structures(tmp_path, drawn_on_ct):
    ct = samples.write_series(tmp_path / "ct")
    shift = write_transform(sitk.TranslationTransform(3, (2, 0, -2)), tmp_path / "shift.tfm")
    source = samples.lps_centres(read_image(ct).grid) + np.array([2, 0, -2])
    dose = apply_transforms(samples.write_dose(ct / "rd.dcm"), shift, reference=ct)
    np.testing.assert_allclose(dose.array[..., 1:], samples.ramp(source)[..., 1:] / 100, atol=1e-4)
    halves = {"PTV/70": 4.5, "Body": 8.5}
    rtstruct = samples.write_structures(ct / "rs.dcm", {name: [(h, 2), (h, 4)] for name, h in halves.items()})
    apply_transforms(rtstruct, shift, "labels", tmp_path / "out", reference=ct, image=ct if drawn_on_ct else None)
    for name, half in halves.items():
        mask = nib.load(tmp_path / "out" / f"{name.replace('/', '_')}.nii.gz").dataobj
        np.testing.assert_array_equal(mask, (abs(source[..., :2]).max(-1) < half) & (abs(source[..., 2] - 3) < 2))


def test_a_real_ants_field(real_data):
    folder = real_data / "formats/sct"
    cord = apply_transforms(folder / "PAM50_small_cord.nii.gz", folder / "warp_template2anat.nii.gz").array > 0.5
    manual = read_image(folder / "t2_seg-manual.nii.gz").array > 0
    assert 2 * (cord & manual).sum() / (cord.sum() + manual.sum()) == pytest.approx(0.95, abs=0.005)


@pytest.mark.parametrize("name", ["affine-RAS.itk.tfm", "affine-oblique.itk.tfm", "affine-antsComposite.h5"])
def test_real_itk_transforms(real_data, name):
    path = real_data / "formats/nitransforms" / name
    moved = apply_transforms([[10, 20, 30]], path, "points", belongs_to="fixed", space="lps")
    np.testing.assert_allclose(moved.coordinates()[0], sitk.ReadTransform(str(path)).TransformPoint((10, 20, 30)))
