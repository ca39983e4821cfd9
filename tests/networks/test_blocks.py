import itertools

import pytest
import torch
import torch.nn.functional as F

from adawarp_monai import AdaWarp, GridConv, GridConvBlock, GuidanceMLP
from adawarp_monai.networks.blocks.convolution import Conv, depth_to_space, space_to_depth


def direct_4d_convolution(grid, kernel):
    """`kernel` is (out, in, a, b, c, d), with odd sizes."""
    padded = F.pad(grid, [size // 2 for size in reversed(kernel.shape[2:]) for _ in range(2)])
    total = 0
    for tap in itertools.product(*map(range, kernel.shape[2:])):
        window = padded[(..., *[slice(start, start + n) for start, n in zip(tap, grid.shape[2:], strict=True)])]
        total = total + torch.einsum("oi,nipqrs->nopqrs", kernel[(..., *tap)], window)
    return total


def test_the_4d_convolution_is_the_direct_sum():
    conv, grid = GridConv(3, 2, 5), torch.randn(2, 2, 4, 3, 5, 6)
    kernel = conv.conv.weight.unflatten(1, (3, 2)).transpose(1, 2)
    torch.testing.assert_close(conv(grid), direct_4d_convolution(grid, kernel))


def test_the_factorised_convolution_is_two_direct_sums():
    conv, grid = GridConv(3, 2, 5, factorised=True), torch.randn(2, 2, 4, 3, 5, 6)
    inner = direct_4d_convolution(grid, conv.conv.weight.unsqueeze(2))
    torch.testing.assert_close(conv(grid), direct_4d_convolution(inner, conv.across.weight.unsqueeze(3)))


@pytest.mark.parametrize("cells", [(3, 4), (2, 3, 4)])
def test_the_grid_block_treats_each_item_alone(cells):
    block, grid = GridConvBlock(len(cells), 2, 4), torch.randn(3, 2, *cells, 5)
    torch.testing.assert_close(block(grid)[1:2], block(grid[1:2]))


def test_depth_to_space_undoes_space_to_depth():
    image = torch.rand(2, 3, 5, 4, 6)
    folded = space_to_depth(image, (1, 2, 3))
    assert set(folded[0, :, 0, 0, 0].tolist()) == set(image[0, :, 0, :2, :3].flatten().tolist())
    assert torch.equal(depth_to_space(folded, (1, 2, 3)), image)


def test_the_guide_starts_as_a_ramp_inside_the_unit_range():
    guide = GuidanceMLP()(torch.linspace(0, 1, 20).view(1, 1, 4, 5)).flatten()
    assert (guide.diff() > 0).all()
    assert 0 < guide[0] < 0.2 and 0.8 < guide[-1] < 1


def test_adawarp_learns_edges_that_its_coarse_features_lack():
    def discs():
        centres, points = (
            8 + 16 * torch.rand(4, 2, 1, 1),
            torch.stack(torch.meshgrid(*[torch.arange(32)] * 2, indexing="ij")),
        )
        return ((points - centres).norm(dim=1, keepdim=True) < 8).float()

    block = AdaWarp(2, 1, range_bins=4, hidden_channels=16)
    optimizer = torch.optim.Adam(block.parameters(), 1e-2)
    for _ in range(40):
        mask = discs()
        loss = F.mse_loss(block(F.avg_pool2d(mask, 8), 0.2 + 0.6 * mask), mask)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < F.mse_loss(F.interpolate(F.avg_pool2d(mask, 8), 32, mode="bilinear"), mask) / 4


def test_adawarp_takes_odd_volumes():
    assert AdaWarp(3, 4, 3, spatial_rate=2)(torch.rand(2, 4, 3, 1, 5), torch.rand(2, 1, 11, 3, 19)).shape == (
        2,
        3,
        11,
        3,
        19,
    )


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_bfloat16_weight_gradients_are_right_at_every_depth(depth):
    conv, x = Conv(16, 16, (3, 3, 3)), torch.randn(4, 16, depth, 6, 8)
    expected = torch.autograd.grad(conv(x).square().sum(), conv.weight)[0]
    with torch.autocast("cpu", torch.bfloat16):
        found = torch.autograd.grad(conv(x).float().square().sum(), conv.weight)[0]
    assert (found - expected).abs().max() < 0.02 * expected.abs().max()
