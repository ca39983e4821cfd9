import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, Invertd, Orientation, ResizeWithPadOrCrop

from adawarp_monai import ClipHounsfieldd, CropOrPadPair, CropOrPadPaird, Preprocessing, ResamplePair, ResamplePaird
from adawarp_monai.datasets.phantoms import phantom_case
from adawarp_monai.geometry.image import Image
from adawarp_monai.io.images import read_image
from tests.helpers import oblique_affine

SHAPE = (20, 17, 12)


def world_ramp(shape, affine):
    """An image whose value is a linear function of position, so that any correct resampling keeps it."""
    points = np.indices(shape).T @ affine[:3, :3].T + affine[:3, 3]
    return MetaTensor(torch.tensor(points @ [1, -2, 0.5], dtype=torch.float32).permute(2, 1, 0)[None], affine)


def test_resampling_puts_both_images_where_their_affine_says():
    fixed = world_ramp(SHAPE, oblique_affine())
    for result in ResamplePair(1.5)(fixed, Orientation("SLA", labels=None)(fixed)):
        assert result.shape == (1, 17, 10, 17)
        expected = world_ramp(result.shape[1:], result.affine.numpy())
        np.testing.assert_allclose(result[:, 1:-1, 1:-1, 1:-1], expected[:, 1:-1, 1:-1, 1:-1], atol=1e-3)


@pytest.mark.parametrize("size", [(9, 22, 12), (10, 23, 5), (7, 30)])
def test_crop_or_pad_agrees_with_monai_and_inverts(size):
    image = MetaTensor(torch.rand(2, *SHAPE[: len(size)]), np.diag([2.0, -3, 4, 1]))
    transform, expected = CropOrPadPair(size), ResizeWithPadOrCrop(size)(image)
    result, _ = transform(image, image)
    assert torch.equal(result, expected)
    torch.testing.assert_close(result.affine, expected.affine)
    restored = transform.inverse(result)
    torch.testing.assert_close(restored.affine, image.affine)
    assert torch.equal(restored[restored != 0], image[restored != 0])


def test_labels_stay_labels_and_fields_keep_their_millimetres():
    affine, shift = oblique_affine(), np.array([3.0, -2, 1])
    fixed, flipped = world_ramp(SHAPE, affine), Orientation("SLA", labels=None)(world_ramp(SHAPE, affine))

    def shift_field(like):
        vector = torch.tensor(np.linalg.solve(like.affine[:3, :3], shift), dtype=torch.float32)
        return MetaTensor(vector.view(3, 1, 1, 1).expand(3, *like.shape[1:]).clone(), like.affine)

    labels = MetaTensor(torch.randint(0, 2, flipped.shape, dtype=torch.int16) * 900, flipped.affine)
    steps = Compose([ResamplePaird(spacing=(1, 2, 3)), CropOrPadPaird(spatial_size=(30, 9, 10))])
    result = steps({"fixed": fixed, "moving": flipped, "moving_label": labels, "field": shift_field(flipped)})
    assert (result["moving_label"].dtype, result["moving_label"].unique().tolist()) == (torch.int16, [0, 900])
    np.testing.assert_allclose(result["field"], shift_field(result["fixed"]), atol=1e-5)
    np.testing.assert_allclose(steps.inverse(result)["field"], shift_field(flipped), atol=1e-5)

    restored = steps.inverse(result | {"field": result["field"].as_tensor()})  # as a network would predict it
    np.testing.assert_allclose(restored["field"], shift_field(fixed), atol=1e-5)
    np.testing.assert_allclose(restored["field"].affine, affine, atol=1e-9)


def test_hounsfield_clipping_and_its_inverse():
    transform, image = ClipHounsfieldd("fixed"), MetaTensor(torch.tensor([[[-3024.0, -150, 3000]]]), oblique_affine())
    result = transform({"fixed": image})
    assert result["fixed"].flatten().tolist() == [0, 0.5, 1]
    assert torch.equal(result["fixed"].affine, image.affine)
    assert transform.inverse(result)["fixed"].flatten().tolist() == [-800, -150, 500]


def test_preprocessing_ignores_storage_order_scale_and_hot_voxels():
    scan, steps = phantom_case(0)["fixed"], Preprocessing((1.5, 1.5, 10), thick_slices=True)
    array = 700 * scan.array
    array[40, 40, 2] = 1e6
    other = read_image(Orientation("IRA", labels=None)(MetaTensor(torch.from_numpy(array)[None], scan.grid.affine)))
    grid = steps.working_grid(other.grid)
    assert grid.matches(steps.working_grid(scan.grid))
    assert (steps.prepare(other, grid) - steps.prepare(scan, grid)).abs().mean() < 2e-3
    with pytest.raises(ValueError, match="flat is blank"):
        steps.prepare(Image(np.ones_like(array), scan.grid, "flat"), grid)


def test_invertd_returns_labels_as_labels_and_refuses_a_field():
    image = MetaTensor(300 * torch.randn(1, *SHAPE), oblique_affine())
    steps = Compose([ResamplePaird(spacing=2), ClipHounsfieldd(), CropOrPadPaird(spatial_size=(12, 8, -1))])
    result = steps({"fixed": image, "moving": np.asarray(image)})
    labels = MetaTensor(torch.randint(0, 3, result["fixed"].shape).float())
    restored = Invertd("pred", steps, orig_keys="fixed", nearest_interp=True)(result | {"pred": labels})["pred"]
    assert (restored.shape, restored.unique().tolist()) == (image.shape, [0, 1, 2])
    field = MetaTensor(torch.ones(3, *labels.shape[1:]))
    with pytest.raises(RuntimeError) as caught:
        Invertd("pred", steps, orig_keys="fixed", nearest_interp=False)(result | {"pred": field})
    assert "wrong for a field" in str(caught.value.__cause__)
    assert steps.inverse(result | {"field": field})["field"][:, 0, 0, 0].tolist() == pytest.approx(
        [20 / 13, 17 / 8, 12 / 13]
    )
