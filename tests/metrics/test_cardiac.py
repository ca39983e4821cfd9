import numpy as np
import pytest
import torch

from adawarp_monai.geometry.field import Field
from adawarp_monai.geometry.grid import Grid
from adawarp_monai.geometry.image import Image
from adawarp_monai.metrics.cardiac import Wall, ventricular_function, volumes_ml
from tests.helpers import oblique_affine

INNER, OUTER, SQUEEZE = 24.0, 33.0, 300.0  # mm, and the fall in the square of every radius


def ring(order=(0, 1, 2), outlined_at=0.0):
    """An off-centre ring that keeps its area as it contracts, turns and drifts, outlined at one point of the beat."""
    x, y, _ = np.indices((70, 90, 3)).transpose(0, *np.add(order, 1))
    spacing = np.array([1.5, 1.1, 10])
    grid = Grid(x.shape, oblique_affine(spacing)[:, [*order, 3]])
    place = (x - 31.3) * spacing[0] + 1j * (y - 47.6) * spacing[1]
    relaxed = np.abs(place) ** 2 + outlined_at * SQUEEZE

    def field(beat):
        change = beat - outlined_at
        radius = np.sqrt((relaxed - beat * SQUEEZE).clip(0))
        shift = place / np.abs(place) * radius * np.exp(0.2j * change) + (4 - 3j) * change - place
        vectors = np.stack([shift.real / spacing[0], shift.imag / spacing[1], 0 * x])[list(order)]
        return Field(torch.tensor(vectors[None], dtype=torch.float32), grid)

    return (relaxed > INNER**2) & (relaxed < OUTER**2), grid, field


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
@pytest.mark.parametrize("outlined_at", [0.0, 1.0])
def test_strain_of_a_contracting_ring(order, outlined_at):
    wall, grid, field = ring(order, outlined_at)
    beats = np.array([0.5, 0, 1])
    radii = np.sqrt(np.linspace(INNER**2, OUTER**2, 1000))
    stretch = np.sqrt(radii**2 - beats[:, None] * SQUEEZE) / radii
    strain = Wall(wall, grid).strain(map(field, beats))
    np.testing.assert_allclose(strain["circumferential"], stretch.mean(1) - 1, atol=0.005)
    np.testing.assert_allclose(strain["radial"], (1 / stretch).mean(1) - 1, atol=0.005)


def test_an_open_ring_needs_its_cavity():
    wall, grid, field = ring()
    whole = Wall(wall, grid).strain(map(field, (0, 1)))
    wall[:25] = False
    with pytest.raises(ValueError, match="short-axis"):
        Wall(wall, grid)
    cavity = np.zeros_like(wall)
    cavity[31, 47] = True
    np.testing.assert_allclose(
        Wall(wall, grid, cavity).strain(map(field, (0, 1)))["radial"], whole["radial"], atol=0.005
    )


def test_volumes_and_ejection_fraction():
    labels = np.zeros((10, 10, 4), np.uint8)
    labels[:5], labels[9, :, 0] = 3, 1
    image = Image(labels, Grid(labels.shape, oblique_affine((-2, 1.5, 10))))
    np.testing.assert_allclose(volumes_ml(image, [3, 1, 2]), [6, 0.3, 0])
    assert list(ventricular_function(np.array([90, 120, 48]), 1, 2).values()) == [120, 48, 72, 60]
