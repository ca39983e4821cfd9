"""Each fused kernel (float32) against its torch definition (which float64 selects), gradients included."""

import multiprocessing

import pytest
import torch

from adawarp_monai.ops.bilateral import count_cells, slice_grid, splat
from adawarp_monai.ops.cost import box_offsets, cost_volume
from adawarp_monai.ops.filtering import box_mean, gaussian_blur
from adawarp_monai.ops.sampling import resize, sample, warp
from adawarp_monai.ops.tensors import channels_last

CASES = [((5, 7, 9), 32), ((1, 6, 21), 3), ((11, 4), 1), ((3, 2, 1), 2)]
cases = pytest.mark.parametrize(("shape", "channels"), CASES)


def assert_kernel_matches(op, *inputs):
    outcomes = []
    for prepare in (torch.Tensor.double, torch.clone, channels_last):
        leaves = [prepare(tensor).detach().requires_grad_() for tensor in inputs]
        result = op(*leaves)
        upstream = torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
        outcomes.append([result, *torch.autograd.grad(result, leaves, upstream.to(result.dtype))])
    for fused in outcomes[1:]:
        torch.testing.assert_close([tensor.double() for tensor in fused], outcomes[0], atol=2e-4, rtol=1e-4)


@cases
@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_warp(shape, channels, padding):
    image, field = torch.randn(2, channels, *shape), 2 * torch.randn(2, len(shape), *shape)
    assert_kernel_matches(lambda a, b: warp(a, b, padding_mode=padding), image, field)


@cases
def test_sampling_through_a_matrix(shape, channels):
    matrix = (torch.eye(len(shape), len(shape) + 1) + 0.3 * torch.randn(len(shape), len(shape) + 1)).numpy()
    image, field = torch.randn(2, channels, *shape), torch.randn(2, len(shape), *[n + 2 for n in shape])
    assert_kernel_matches(lambda a, b: sample(a, b, matrix), image, field)
    assert_kernel_matches(lambda a: resize(a, [2 * n + 1 for n in shape]), image)


@cases
@pytest.mark.parametrize("bins", [1, 5])
def test_splat_and_slice(shape, channels, bins):
    rates, guide = (1, 2.5, 4)[-len(shape) :], torch.rand(2, 1, *shape)
    assert_kernel_matches(lambda a, b: splat(a, b, rates, [bins]), torch.randn(2, channels, *shape), guide)
    grid = torch.randn(2, channels, *count_cells(shape, rates), bins)
    assert_kernel_matches(lambda a, b: slice_grid(a, b, rates), grid, guide)


@cases
def test_cost_volume(shape, channels):
    offsets = box_offsets((1, 1, 2)[-len(shape) :])
    assert_kernel_matches(lambda a, b: cost_volume(a, b, offsets), *torch.randn(2, 2, channels, *shape))


@pytest.mark.parametrize(("shape", "channels"), [*CASES, ((19, 23, 37), 3), ((3, 5000), 1), ((4, 5, 6, 7), 2)])
def test_filters(shape, channels):
    image = torch.randn(2, channels, *shape)
    assert_kernel_matches(lambda a: gaussian_blur(a, (0, 1.5, 0.7, 1)[-len(shape) :]), image)
    assert_kernel_matches(lambda a: box_mean(a, 9), image)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf, 1e30])
def test_a_diverged_field_stays_inside_memory(bad):
    image = torch.rand(1, 1, 4, 5, 6, requires_grad=True)
    warped = warp(image, torch.full((1, 3, 4, 5, 6), bad))
    warped.sum().backward()
    assert warped.isnan().all() if bad != bad else warped.unique().numel() == 1


def blur_and_warp(seed):
    image = torch.rand(1, 3, 6, 7, 8, generator=torch.Generator().manual_seed(seed))
    return warp(gaussian_blur(image, 1), image)


def test_thread_count_is_obeyed_and_changes_nothing():
    before = torch.get_num_threads()
    try:
        results = []
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            results.append(blur_and_warp(0))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(results[0], results[1])
    assert torch.equal(results[1], results[2])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork on this system")
def test_kernels_survive_forked_workers():
    expected = [blur_and_warp(seed) for seed in range(3)]
    loader = torch.utils.data.DataLoader(
        range(3), batch_size=None, collate_fn=blur_and_warp, num_workers=2, multiprocessing_context="fork", timeout=120
    )
    torch.testing.assert_close(list(loader), expected)
