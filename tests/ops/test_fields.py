import numpy as np
import pytest
import scipy.linalg
import torch
from monai.networks.blocks import Warp
from scipy import ndimage

from adawarp_monai import LocalCostVolume, compose, integrate_velocity, jacobian_determinant, warp
from adawarp_monai.ops.cost import best_offsets, box_offsets
from adawarp_monai.ops.fields import preimage, resize_field, unfold
from adawarp_monai.ops.filtering import gaussian_blur
from adawarp_monai.ops.mind import mind
from adawarp_monai.ops.sampling import mismatch
from tests.helpers import smooth_field, texture


def linear_field(matrix, size=21):
    offsets = np.indices((size,) * len(matrix)) - size // 2
    return torch.tensor(np.tensordot(matrix, offsets, 1), dtype=torch.float32)[None]


def core(tensor):
    return tensor[(..., *[slice(6, -6)] * (tensor.ndim - 2))]


@pytest.mark.parametrize("shape", [(9, 12), (6, 7, 8)])
@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_warp_agrees_with_monai(shape, padding):
    image, field = torch.rand(2, 3, *shape), 2 * torch.randn(2, len(shape), *shape)
    for ours, theirs in (("linear", "bilinear"), ("nearest", "nearest")):
        torch.testing.assert_close(warp(image, field, ours, padding), Warp(theirs, padding)(image, field))


@pytest.mark.parametrize("dims", [2, 3])
def test_a_linear_flow_integrates_to_its_matrix_exponential(dims):
    generator = np.random.default_rng(0).uniform(-0.2, 0.2, (dims, dims))
    flow, field = scipy.linalg.expm(generator), integrate_velocity(linear_field(generator))
    torch.testing.assert_close(core(field), core(linear_field(flow - np.eye(dims))), atol=5e-3, rtol=0)
    assert core(jacobian_determinant(field)).numpy() == pytest.approx(np.linalg.det(flow), abs=2e-3)


def test_composition_applies_the_inner_map_first():
    outer, inner = np.random.default_rng(1).uniform(-0.2, 0.2, (2, 3, 3))
    expected = linear_field((np.eye(3) + outer) @ (np.eye(3) + inner) - np.eye(3))
    torch.testing.assert_close(core(compose(linear_field(outer), linear_field(inner))), core(expected))


def test_the_determinant_agrees_with_numpy_up_to_the_faces():
    field = torch.randn(1, 3, 5, 2, 6)
    jacobian = np.stack(np.gradient(field[0].numpy(), axis=(1, 2, 3)), axis=1).transpose(2, 3, 4, 0, 1) + np.eye(3)
    np.testing.assert_allclose(jacobian_determinant(field)[0, 0], np.linalg.det(jacobian), atol=1e-4)


def test_resizing_a_field_rescales_its_vectors():
    resized = resize_field(torch.ones(1, 3, 4, 6, 8), (8, 6, 2))
    torch.testing.assert_close(resized, torch.tensor([2, 1, 0.25]).view(1, 3, 1, 1, 1).expand(1, 3, 8, 6, 2))


def test_preimage_copes_with_stretch_that_defeats_plain_iteration():
    field = integrate_velocity(smooth_field((30, 30, 30), 10, width=4))
    assert field.diff(dim=2)[0, 0].max() > 1.5
    start = torch.tensor(np.indices((18, 18, 18)).reshape(3, -1).T + 6.0, dtype=torch.float32)
    goal = start + core(field)[0].flatten(1).T
    assert (preimage(field, goal) - start).norm(dim=1).quantile(0.99) < 0.02


def test_unfolding_changes_only_the_fold():
    field = smooth_field((30, 30, 30), 1.0)
    field[0, 0, 8, 7:10, 7:10] = 5
    mended = unfold(field)
    assert jacobian_determinant(field).min() < 0 < jacobian_determinant(mended).min()
    assert torch.equal(mended[..., 20:], field[..., 20:])


def test_gaussian_blur_agrees_with_scipy():
    image = torch.rand(1, 1, 9, 14, 20)
    expected = ndimage.gaussian_filter(image[0, 0].numpy(), (0.7, 1, 2), mode="constant", truncate=3)
    np.testing.assert_allclose(gaussian_blur(image, (0.7, 1, 2))[0, 0], expected, atol=1e-6)


def test_the_cost_volume_peaks_at_the_true_shift():
    fixed, block = torch.rand(1, 4, 15, 15, 15), LocalCostVolume(3)
    costs = core(block(fixed, fixed.roll((1, 0, -1), (2, 3, 4))))
    assert {block.offsets[index] for index in costs.argmax(1).unique()} == {(1, 0, -1)}
    torch.testing.assert_close(costs[:, 13], -core(fixed - fixed.roll((1, 0, -1), (2, 3, 4))).abs().mean(1))


def test_the_search_kernels_match_their_definitions():
    offsets, scores, prior = box_offsets((1, 2, 1)), -torch.rand(2, 45, 5, 6, 7), torch.randn(2, 3, 5, 6, 7)
    fused, plain = (
        best_offsets(scores.to(kind), offsets, prior.to(kind), (0.1, 0.2, 0.3)) for kind in (torch.float, torch.double)
    )
    assert (fused == plain).float().mean() > 0.99
    inputs = *torch.rand(2, 2, 32, 5, 6, 7), prior
    expected = [part.float() for part in mismatch(*(tensor.double() for tensor in inputs))]
    torch.testing.assert_close(list(mismatch(*inputs)), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2)])
def test_mind_ignores_contrast_but_not_structure(axes):
    image = torch.from_numpy(texture((12, 13, 14)))[None, None]
    torch.testing.assert_close(mind(5 - 3 * image, axes), mind(image, axes), atol=1e-3, rtol=0)
    assert (mind(image.flip(2), axes) - mind(image, axes)).abs().mean() > 0.1
