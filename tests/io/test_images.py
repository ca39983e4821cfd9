import gzip
import itertools

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from monai.transforms import LoadImage
from scipy.spatial.transform import Rotation

from adawarp_monai.io.images import read_image, write_image
from tests.io.samples import oblique, ras_affine, save, voxels


def placed(turn, spacing, origin):
    return nib.affines.from_matvec(Rotation.from_rotvec(turn).as_matrix() * spacing, origin)


QFORM = placed((0.1, 0.2, 0.3), (1.5, 2, -3), (5, 6, 7))
SFORMS = {
    "same": QFORM,
    "elsewhere": placed((0.3, -0.2, 0), (1.5, 2, 3), (-5, 1, 2)),
    "unit spacing, as in ACDC": np.diag([-1.0, -1, 1, 1]),
    "sheared": QFORM + np.eye(4, k=1) * (0, 0.3, 0, 0),
}


def write_header(path, header, data=bytes(120)):
    header["vox_offset"] = 352
    content = header.binaryblock + bytes(4) + data
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


@pytest.mark.parametrize("shape", [(4, 5, 6), (4, 5)])
@pytest.mark.parametrize("sform", SFORMS)
def test_nifti_geometry_is_itks_and_outputs_overlay_in_both_libraries(tmp_path, shape, sform):
    spacings = [("mm", 2), ("meter", 2), ("micron", 2), ("mm", -2), ("mm", 0)]
    for qcode, scode, (unit, step) in itertools.product((0, 1, 2), (0, 1, 2), spacings):
        if sform == "sheared" and scode and not qcode:
            continue  # ITK refuses it
        header = nib.Nifti1Header()
        header.set_data_dtype(np.uint8)
        header.set_data_shape(shape)
        header.set_qform(QFORM, qcode)
        header.set_sform(SFORMS[sform], scode)
        header.set_xyzt_units(unit)
        header["pixdim"][2] = step
        source, copy = write_header(tmp_path / "in.nii", header), tmp_path / "out.nii"
        image, expected = read_image(source), ras_affine(sitk.ReadImage(str(source)))
        np.testing.assert_allclose(image.grid.affine, expected, rtol=1e-4, atol=1e-5)
        write_image(copy, image)
        np.testing.assert_array_equal(ras_affine(sitk.ReadImage(str(copy))), expected)
        np.testing.assert_array_equal(nib.load(copy).affine, nib.load(source).affine)


@pytest.mark.parametrize("size", [(14, 12, 10), (14, 12)])
@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"])
@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_formats_that_itk_writes(tmp_path, size, suffix, case):
    truth = oblique(size)
    image = read_image(save(truth, tmp_path / f"a{suffix}").rename(tmp_path / f"a{case(suffix)}"))
    write_image(tmp_path / "out.nii.gz", image)
    written = sitk.ReadImage(str(tmp_path / "out.nii.gz"))
    for array, affine in ((image.array, image.grid.affine), (voxels(written), ras_affine(written))):
        np.testing.assert_array_equal(array.squeeze(), voxels(truth))
        np.testing.assert_allclose(affine, ras_affine(truth), atol=1e-4)
    np.testing.assert_allclose(nib.load(tmp_path / "out.nii.gz").affine, ras_affine(truth), atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "name"), [(nib.Nifti2Image, "a.nii.gz"), (nib.MGHImage, "a.mgz"), (nib.MGHImage, "a.mgh")]
)
def test_formats_that_only_nibabel_reads(tmp_path, kind, name):
    array = np.arange(120, dtype=np.int16).reshape(4, 5, 6)
    nib.save(kind(array, QFORM), tmp_path / name)
    write_image(tmp_path / "out.nii", read_image((tmp_path / name).rename(tmp_path / name.upper())))
    written = sitk.ReadImage(str(tmp_path / "out.nii"))
    np.testing.assert_array_equal(voxels(written), array)
    np.testing.assert_allclose(ras_affine(written), QFORM, atol=1e-4)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_pictures_are_2d_and_grey(tmp_path, suffix):
    colours = np.random.default_rng(0).integers(0, 255, (6, 8, 3), np.uint8)
    image = read_image(save(sitk.GetImageFromArray(colours, isVector=True), tmp_path / f"a{suffix}"))
    assert (image.grid.shape, image.grid.spatial_dims) == ((8, 6, 1), 2)
    np.testing.assert_allclose(image.array[..., 0].T, colours @ (0.2125, 0.7154, 0.0721), atol=1e-3)


def test_rounded_directions_still_give_a_file_that_itk_reads(tmp_path):
    truth = oblique()
    truth.SetDirection(np.round(truth.GetDirection(), 3).tolist())
    write_image(tmp_path / "out.nii", read_image(truth))
    np.testing.assert_allclose(ras_affine(sitk.ReadImage(str(tmp_path / "out.nii"))), ras_affine(truth), atol=5e-3)


def test_byte_order_scaling_and_trailing_axes(tmp_path):
    header = nib.Nifti1Header(endianness=">")
    header.set_data_dtype(np.int16)
    header.set_data_shape((4, 5, 6, 1, 1))
    header.set_slope_inter(0.5, -10)
    image = read_image(write_header(tmp_path / "a.nii", header, np.arange(120, dtype=">i2").tobytes()))
    np.testing.assert_array_equal(image.array, np.arange(120).reshape(4, 5, 6, order="F") / 2 - 10)


def test_one_axial_slice_is_2d_and_is_written_back_in_its_place(tmp_path):
    nib.save(nib.Nifti1Image(np.ones((4, 5, 1), np.uint8), placed((0, 0, 1), (1, 2, 3), (4, 5, 6))), tmp_path / "a.nii")
    image = read_image(tmp_path / "a.nii")
    write_image(tmp_path / "b.nii", image)
    assert image.grid.spatial_dims == 2
    assert sitk.ReadImage(str(tmp_path / "b.nii")).GetOrigin() == (-4, -5, 6)


@pytest.mark.parametrize("size", [(14, 12, 10), (14, 12)])
@pytest.mark.parametrize("load", [nib.load, sitk.ReadImage, LoadImage(), LoadImage(ensure_channel_first=True)])
def test_images_in_memory(tmp_path, size, load):
    truth = oblique(size)
    image = read_image(load(str(save(truth, tmp_path / "a.nii"))))
    np.testing.assert_array_equal(image.array.squeeze(), voxels(truth))
    np.testing.assert_allclose(image.grid.affine, ras_affine(truth), atol=1e-4)


def test_a_bare_array_is_refused():
    with pytest.raises(ValueError, match=r"moving.*where its voxels lie"):
        read_image(np.ones((4, 4, 4)), "moving")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.mgz", "a.nrrd", "a.mha", "z.nrrd", "z.mha", "a.png", "a.tif"])
def test_missing_truncated_and_foreign_files(tmp_path, name):
    path, noise = tmp_path / name, np.random.default_rng(0).integers(0, 255, (40, 40, 40), np.uint8)
    with pytest.raises(FileNotFoundError, match=name):
        read_image(path)
    if name == "a.mgz":
        nib.save(nib.MGHImage(noise, np.eye(4)), path)
    else:
        flat = path.suffix in (".png", ".tif")
        sitk.WriteImage(sitk.GetImageFromArray(noise[0] if flat else noise), str(path), name.startswith("z"))
    whole = path.read_bytes()
    for content in (whole[: len(whole) * 3 // 4], whole[:50], b"", b"not an image\n" * 100):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=name):
            read_image(path)


@pytest.mark.parametrize(
    ("shape", "sform", "cause"),
    [
        ((2000, 2000, 2000), QFORM, "over the limit"),
        ((800, 800, 800), QFORM, "truncated"),
        ((4, 5, 3, 2), QFORM, "series of 2 volumes"),
        ((2, 4, 5, 1, 3), QFORM, "vector"),
        ((4, 5, 6), np.diag([1.0, 1, 0, 1]), "singular"),
    ],
)
def test_bad_headers(tmp_path, shape, sform, cause):
    header = nib.Nifti1Header()
    header.set_data_dtype(np.uint8)
    header.set_data_shape(shape)
    header.set_sform(sform, 1)
    with pytest.raises(ValueError, match=f"bad.nii.gz.*{cause}"):
        read_image(write_header(tmp_path / "bad.nii.gz", header))


def test_the_size_limit_holds_for_itks_formats(tmp_path):
    text = "NDims = 3\nDimSize = 9000 9000 9000\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    (tmp_path / "a.mha").write_text(text)
    with pytest.raises(ValueError, match="over the limit"):
        read_image(tmp_path / "a.mha")


def test_real_files_agree_with_itk(real_data):
    series = {"example4d.nii.gz", "example_nifti2.nii.gz", "functional.nii"}
    patterns = ("nibabel/*.nii*", "elastix/*.mh?", "pynrrd/*.n*", "sct/t2*", "../acdc/training/patient001/*.gz")
    for path in (path for pattern in patterns for path in (real_data / "formats").glob(pattern)):
        if path.name in series:
            with pytest.raises(ValueError, match="Save one of them"):
                read_image(path)
        else:
            image, truth = read_image(path), sitk.ReadImage(str(path))
            np.testing.assert_allclose(image.grid.affine, ras_affine(truth), atol=1e-3)
            np.testing.assert_allclose(np.nan_to_num(image.array.squeeze()), voxels(truth), rtol=1e-6)
