import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates

from adawarp_monai import AdaKPs
from adawarp_monai.ops.bilateral import splat
from adawarp_monai.ops.inpainting import fill_grid
from adawarp_monai.ops.scattered import Scattered


def test_scattered_slice_is_scipys_and_splat_is_the_dense_one():
    grid, coordinates = torch.rand(1, 4, 5, 3).double(), torch.rand(50, 3).double() * 6 - 1
    expected = map_coordinates(grid[0], coordinates.T, order=1, mode="nearest")
    np.testing.assert_allclose(Scattered(coordinates, (4, 5, 3)).slice(grid)[0], expected)

    values, guide = torch.rand(1, 2, 7, 9), torch.rand(1, 1, 7, 9)
    voxels = torch.cartesian_prod(torch.arange(7.0), torch.arange(9.0))
    points = Scattered(torch.column_stack([voxels / 2, guide.flatten() * 2]), (4, 5, 3))
    torch.testing.assert_close(points.splat(values[0].flatten(1)), splat(values, guide, (2, 2), (3,))[0])


@pytest.mark.parametrize("tension", [1.0, 0.2])
def test_the_filled_grid_solves_the_smoothness_problem(tension):
    cells, count = (6, 5), 12
    coordinates = torch.rand(count, 3).double() * torch.tensor([1, 5, 4])
    values, slack = torch.randn(1, count).double(), torch.rand(count).double() / 10 + 0.01
    covariance = torch.tensor([[1, 0.4], [0.4, 1]]).double()
    trend, bending = fill_grid(values, coordinates, slack, cells, covariance, tension)

    steps = [np.diff(np.eye(n), axis=0) for n in cells]
    gradient = np.vstack([np.kron(steps[0], np.eye(5)), np.kron(np.eye(6), steps[1])])
    laplacian = gradient.T @ gradient
    roughness = np.kron(np.linalg.inv(covariance), tension * laplacian + (1 - tension) * laplacian @ laplacian)
    reads = np.stack([map_coordinates(node.reshape(2, *cells), coordinates.T, order=1) for node in np.eye(60)], 1)
    weighted, rest = reads.T / slack.numpy(), values[0].numpy() - reads @ trend.numpy().ravel()
    expected = np.linalg.solve(weighted @ reads + roughness, weighted @ rest)
    np.testing.assert_allclose(bending.ravel(), expected, atol=0.02)  # the trend's constant is all but free
    assert trend.diff(2, dim=2).abs().max() < 1e-9 and bending.abs().max() > 0.3


@pytest.mark.parametrize("follow_motion", [False, True])
def test_gradients(follow_motion):
    block = AdaKPs(2, 3, 3, smoothness=0.1, follow_motion=follow_motion)
    fixed = torch.rand(1, 6, 2).double() * 6
    inputs = fixed, fixed + torch.randn_like(fixed), torch.rand(1, 1, 7, 8).double(), torch.rand(1, 6).double() + 0.5
    assert torch.autograd.gradcheck(block, [part.requires_grad_() for part in inputs], fast_mode=True)


@pytest.mark.parametrize("shape", [(30, 26), (20, 18, 16)])
def test_an_affine_motion_is_reproduced_and_padding_is_left_out(shape):
    dims = len(shape)
    linear, voxels = 0.2 * torch.randn(dims, dims), torch.from_numpy(np.indices(shape)).movedim(0, -1).float()
    fixed = torch.rand(2, 40, dims) * (torch.tensor(shape) - 1)
    moving, confidence = fixed + fixed @ linear + 3, torch.ones(2, 40)
    moving[1, 30:], confidence[1, 30:] = torch.nan, 0
    with torch.autocast("cpu"):
        field = AdaKPs(dims, 3, follow_motion=True)(fixed, moving, torch.rand(2, 1, *shape), confidence)
    assert field.dtype == torch.float32
    assert (field.movedim(1, -1) - (voxels @ linear + 3)).abs().mean() < 0.05


def test_bad_arguments():
    points, guide = torch.rand(1, 5, 2), torch.rand(1, 1, 8, 8)
    with pytest.raises(ValueError, match="two sets of points"):
        AdaKPs(2)(points, points[:, :4], guide)
    with pytest.raises(ValueError, match="positive confidence"):
        AdaKPs(2)(points, points, guide, torch.zeros(1, 5))
    with pytest.raises(ValueError, match=r"lie in \[0, 1\]"):
        AdaKPs(2)(points, points, 100 * guide)
    with pytest.raises(ValueError, match="positive smoothness"):
        AdaKPs(2, smoothness=0)
