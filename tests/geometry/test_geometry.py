import numpy as np
import pytest
from scipy import ndimage

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.transform import Transform
from tests.helpers import oblique_affine, oblique_grid, smooth_field, texture

GRID = oblique_grid((24, 27, 21))


def inner_points(grid, count=200):
    return grid.to_world(np.random.default_rng(0).uniform(0.3, 0.7, (count, 3)) * grid.shape)


def transform():
    coarse = GRID.resized((12, 14, 10))
    affine = oblique_affine((1.1, 0.9, 1), (100, 5, -20), (200, -40, 3))
    return Transform(affine, Field(smooth_field(coarse.shape, 1.0, width=3), coarse))


def test_the_canonical_grid_holds_the_same_voxels():
    grid = oblique_grid(spacing=(-8, 1, 1.2), degrees=(100, 10, 80))
    canonical = grid.canonical(slices_last=True)
    assert canonical.spacing[2] == pytest.approx(8)
    indices = grid.to_indices(canonical.to_world(np.indices(canonical.shape).reshape(3, -1).T))
    assert {tuple(index) for index in indices.round(6)} == set(np.ndindex(*grid.shape))


def test_one_field_holds_the_whole_transform():
    whole, points = transform(), inner_points(GRID)
    expected = whole.deformation.map_points(points) @ whole.affine[:3, :3].T + whole.affine[:3, 3]
    field = whole.field_on(GRID)
    np.testing.assert_allclose(field.map_points(points), expected, atol=0.1)
    np.testing.assert_allclose(field.unmap_points(field.map_points(points)), points, atol=0.01)


def test_the_inverse_on_the_moving_grid_returns_to_the_start():
    whole, points = transform(), inner_points(GRID)
    moved = whole.field_on(GRID).map_points(points)
    moving_grid = oblique_grid((40, 40, 40), spacing=(1.5, 1.5, 1.5), degrees=(0, 0, 0), origin=moved.mean(0) - 30)
    np.testing.assert_allclose(whole.inverse_on(moving_grid, GRID).map_points(moved), points, atol=0.15)


def test_warping_in_slabs_agrees_with_scipy(monkeypatch):
    monkeypatch.setattr("adawarp_monai.geometry.resampling._SLAB_VOXELS", 3000)
    moving = Image(texture((30, 22, 25)), oblique_grid((30, 22, 25), degrees=(25, -10, 30)))
    field = Field(smooth_field(GRID.shape, 3.0), GRID)
    where = moving.grid.to_indices(field.map_points(GRID.to_world(np.indices(GRID.shape).reshape(3, -1).T)))
    inside = ((where >= -0.5) & (where < np.array(moving.grid.shape) - 0.5)).all(1)
    expected = np.where(inside, ndimage.map_coordinates(moving.array, where.T, order=1, mode="nearest"), -7)
    assert 0.2 < inside.mean() < 0.9
    np.testing.assert_allclose(field.warp(moving, fill=-7).array.flatten(), expected, atol=1e-4)


@pytest.mark.parametrize("dtype", ["uint8", ">u2", "int64", "float32"])
def test_labels_keep_their_values_and_type(dtype):
    top = np.iinfo(dtype).max if dtype != "float32" else 2.5
    labels = Image(np.where(texture(GRID.shape) > 0.5, top, 0).astype(dtype), GRID)
    moved = Field(smooth_field(GRID.shape, 2.0), GRID).warp_labels(labels).array
    assert moved.dtype == labels.array.dtype.newbyteorder("=")
    assert np.unique(moved).tolist() == [0, top]


def test_air_lies_outside_ct_and_zero_outside_a_signed_map():
    body = texture(GRID.shape, width=4) > 0.5
    assert Image(np.where(body, 40, -1000), GRID).outside_value == -1000
    assert Image(np.random.default_rng(0).normal(0, 600, GRID.shape), GRID).outside_value == 0
