import itertools

import numpy as np
import pytest

import adawarp_monai
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.transform import Transform
from adawarp_monai.report.layers import Greys, Pictures, grid_lines
from adawarp_monai.report.planes import planes
from tests.helpers import oblique_affine
from tests.results import GRID, known_pair, result_of, wave

DIRECTIONS = dict(zip("RASLPI", [*np.eye(3), *-np.eye(3)], strict=True))
RADIOLOGICAL = {"Axial": tuple("RLAP"), "Coronal": tuple("RLSI"), "Sagittal": tuple("APSI")}


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("signs", [(1, 1, 1), (-1, 1, -1)])
def test_pictures_have_true_aspect_and_sides_however_the_scan_is_stored(order, signs):
    grid = Grid((20, 30, 8), oblique_affine(np.multiply((2, 1, 6), signs), (5, -4, 8))[[*order, 3]])
    world = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)) - grid.centre
    shown = planes(grid, None, 3)
    assert {plane.name: plane.sides for plane in shown} == RADIOLOGICAL
    for plane, extent in zip(shown, ([30, 40], [40, 48], [30, 48]), strict=True):
        assert sorted(plane.grid.extent[1:]) == pytest.approx(extent)
        assert plane.grid.spacing[1] == pytest.approx(plane.grid.spacing[2], rel=0.01)
        for letter, side in zip(plane.sides, (np.s_[:, 0], np.s_[:, -1], np.s_[0], np.s_[-1]), strict=True):
            picture = Greys(Image(world @ DIRECTIONS[letter], grid), (-40, 40)).on(plane.grid).pixels[1]
            assert picture[side].mean() > picture.mean() + 20


def test_oblique_sides_take_two_letters():
    (plane,) = planes(Grid((20, 20, 1), oblique_affine((1, 1, 1), (0, 0, 30))), None, 3)
    assert plane.sides == ("RA", "LP", "AL", "PR")


def test_a_large_scan_shows_no_more_than_a_small_one():
    assert all(np.prod(plane.grid.shape) <= 13 * 320**2 for plane in planes(Grid((512, 512, 900), np.eye(4)), None, 13))


def test_layers_show_the_registration():
    pictures = Pictures(result_of(known_pair(labels=True), wave(2)))
    layers = {name: layer.pixels.astype(float) for name, layer in pictures.layers(pictures.planes(3)[0].grid).items()}
    before, after = (np.median(np.abs(layers[stage] - layers["fixed"])) for stage in ("before", "after"))
    assert after < before / 2
    rims = layers["labels_fixed"] > 0
    assert layers["labels_after"][rims].mean() > 1.5 * layers["labels_before"][rims].mean()
    assert not layers["folds"].any() and layers["jacobian"].min() > 250


def test_folds_are_marked():
    field = wave(0)
    field.tensor[0, 0, 20:] -= 3
    pictures = Pictures(result_of(known_pair(), field))
    assert (pictures.layers(pictures.planes(1)[0].grid)["folds"].pixels > 0).mean() == pytest.approx(2 / 40, abs=0.005)


def test_the_grid_bends_with_the_deformation_and_not_with_the_prealignment():
    grid, affine = planes(GRID, None, 1)[0].grid, oblique_affine((1, 1, 1))
    still, turned, bent = (
        grid_lines(transform.field_on(grid), transform.affine).pixels.astype(float)
        for transform in (Transform(np.eye(4)), Transform(affine), Transform(affine, wave(2)))
    )
    assert np.abs(turned - still).mean() < 1 < 10 < np.abs(bent - still).mean()


@pytest.mark.parametrize(
    ("name", "panels"), [("comparison", 9), ("checkerboard", 6), ("contours", 6), ("grid", 3), ("jacobian", 3)]
)
def test_figures_for_notebooks(name, panels):
    figure = getattr(adawarp_monai, f"plot_{name}")(result_of(known_pair(labels=True), wave(2)), position=1)
    assert sum(len(axes.images) for axes in figure.axes) == panels
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_curve_names_stay_text():
    figure = adawarp_monai.plot_curves({"_lv": [1, 2], r"$\nonsense$": [2, 1]}, "mL")
    figure.draw_without_rendering()
    assert [text.get_text() for text in figure.legends[0].texts] == ["_lv", r"$\nonsense$"]
