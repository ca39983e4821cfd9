import itk
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from monai.transforms import LoadImage

from adawarp_monai import SaveFieldd, field_from_itk, field_to_itk, read_field, read_image, write_field
from adawarp_monai.geometry.field import Field
from adawarp_monai.io.itk_transforms import read_affine, write_affine
from tests.io.samples import LPS, field_transform, oblique, save

SIZES = [(14, 12, 40), (14, 12)]


def assert_moves_by(transform, truth, vectors):
    """ITK carries a voxel's centre to where the tensor, in voxels, says."""
    for index in np.random.default_rng(0).integers(0, truth.GetSize(), (20, truth.GetDimension())).tolist():
        expected = truth.TransformContinuousIndexToPhysicalPoint((vectors[:, *index].numpy() + index).tolist())
        moved = transform.TransformPoint(truth.TransformIndexToPhysicalPoint(index))
        np.testing.assert_allclose(tuple(moved), expected, atol=1e-4)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("suffix", [".nii.gz", ".mha"])
def test_a_written_field_is_what_itk_reads(tmp_path, size, suffix):
    truth, vectors = oblique(size), torch.randn(len(size), *size)
    fixed = read_image(save(truth, tmp_path / f"fixed{suffix}"))
    write_field(tmp_path / "field.nii.gz", Field.of(vectors, fixed.grid), fixed)
    assert_moves_by(field_transform(tmp_path / "field.nii.gz"), truth, vectors)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("suffix", [".nii.gz", ".mha", ".nrrd"])
def test_a_field_that_itk_wrote(tmp_path, size, suffix):
    truth = oblique(size, components=len(size))
    path = save(truth, tmp_path / f"field{suffix}")
    assert_moves_by(field_transform(path), truth, read_field(path).squeezed())


def test_a_field_with_niftis_own_displacement_intent(tmp_path):
    truth = oblique(components=3)
    field = nib.load(save(truth, tmp_path / "a.nii"))
    field.header.set_intent(1006)
    nib.save(field, tmp_path / "b.nii")
    assert_moves_by(field_transform(tmp_path / "b.nii"), truth, read_field(tmp_path / "b.nii").squeezed())


def test_a_field_in_another_tools_layout_is_refused(tmp_path):
    nib.save(nib.Nifti1Image(np.zeros((4, 5, 6, 3), np.float32), np.eye(4)), tmp_path / "fsl.nii")
    with pytest.raises(ValueError, match=r"fsl\.nii.*4 x 5 x 6 x 3"):
        read_field(tmp_path / "fsl.nii")


@pytest.mark.parametrize("size", SIZES)
def test_tensors_to_itk_and_back(size):
    truth, vectors = oblique(size), torch.randn(len(size), *size)
    image = field_to_itk(vectors[None], truth)
    transform = itk.DisplacementFieldTransform[itk.D, len(size)].New()
    transform.SetDisplacementField(image)
    assert_moves_by(transform, truth, vectors)
    back = field_from_itk(image)
    torch.testing.assert_close(back.as_tensor(), vectors)
    np.testing.assert_allclose(itk.array_from_image(field_to_itk(back)), itk.array_from_image(image), atol=1e-4)


@pytest.mark.parametrize("size", SIZES)
def test_the_transform_that_saves(tmp_path, size):
    truth, vectors = oblique(size), torch.randn(len(size), *size)
    fixed = LoadImage(ensure_channel_first=True)(save(truth, tmp_path / "case.nii.gz"))
    SaveFieldd(fixed_key="fixed", output_dir=tmp_path / "a")({"field": vectors, "fixed": fixed})
    SaveFieldd(output_dir=tmp_path / "b")({"field": fixed * 0 + vectors})
    for folder in "ab":
        assert_moves_by(field_transform(tmp_path / folder / "case_field.nii.gz"), truth, vectors)


@pytest.mark.parametrize("suffix", [".tfm", ".mat", ".h5", ".TFM"])
@pytest.mark.parametrize(
    "truth", [sitk.Euler3DTransform((4, 5, 6), 0.1, 0.2, 0.3, (7, 8, 9)), sitk.Similarity2DTransform(1.1, 0.3, (4, 5))]
)
def test_affines_both_ways(tmp_path, suffix, truth):
    dims, path = truth.GetDimension(), tmp_path / f"a{suffix.lower()}"
    sitk.WriteTransform(truth, str(path))
    matrix, point = read_affine(path.rename(path.with_suffix(suffix))), (10, -20, 30)[:dims]
    np.testing.assert_allclose((LPS @ matrix @ LPS @ (10, -20, 30, 1))[:dims], truth.TransformPoint(point))
    write_affine(tmp_path / "b.tfm", matrix, dims)
    written = sitk.ReadTransform(str(tmp_path / "b.tfm"))
    np.testing.assert_allclose(written.TransformPoint(point), truth.TransformPoint(point))


def test_what_is_not_an_affine(tmp_path):
    sitk.WriteTransform(sitk.BSplineTransform(2), str(tmp_path / "spline.tfm"))
    sitk.WriteTransform(sitk.AffineTransform((1, 1, 1, 1), (0, 0)), str(tmp_path / "flat.tfm"))
    np.savetxt(tmp_path / "fsl.mat", np.eye(4))
    for name, cause in {"spline.tfm": "deformable", "flat.tfm": "singular", "fsl.mat": "not an ITK"}.items():
        with pytest.raises(ValueError, match=f"{name}.*{cause}"):
            read_affine(tmp_path / name)
