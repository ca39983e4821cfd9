import numpy as np
import pytest
import surface_distance
import torch
from ignite.engine import Engine
from monai.data import MetaTensor
from monai.metrics import compute_dice, compute_hausdorff_distance
from monai.networks import one_hot

from adawarp_monai import FoldedShareMetric, HD95Metric, LabelDiceHandler, LabelDiceMetric, SDLogJHandler, SDLogJMetric
from adawarp_monai.datasets.phantoms import SPACING, phantom_case
from adawarp_monai.metrics.overlap import dice_by_label, hd95_by_label
from tests.helpers import oblique_affine


def label_pair(seed):
    case = phantom_case(seed)
    return case["moving_label"].tensor, case["fixed_label"].tensor


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("few_points", [0, 10**6], ids=["tree", "brute force"])
def test_dice_and_hd95_equal_monais(seed, few_points, monkeypatch):
    monkeypatch.setattr("adawarp_monai.metrics.overlap._FEW_POINTS", few_points)
    pred, truth = label_pair(seed)
    hot = one_hot(pred, 4), one_hot(truth, 4)
    torch.testing.assert_close(LabelDiceMetric([1, 2, 3])(pred, truth), compute_dice(*hot, include_background=False))
    expected = compute_hausdorff_distance(*hot, percentile=95, spacing=SPACING)
    placed = MetaTensor(truth[0], oblique_affine(SPACING))
    torch.testing.assert_close(HD95Metric([1, 2, 3])([pred[0]], [placed]), expected, atol=1e-4, rtol=1e-5)


def test_hd95_is_near_deepminds_on_fine_voxels():
    """DeepMind's weights surface elements by area, so the two part ways on thick slices; see docs/results.md."""
    points = np.indices((40, 40, 40)).T
    a, b = np.linalg.norm(points - 19, axis=-1) < 9, np.linalg.norm(points - 21, axis=-1) < 14
    expected = surface_distance.compute_robust_hausdorff(
        surface_distance.compute_surface_distances(a, b, (1, 1, 1)), 95
    )
    assert hd95_by_label(a, b, [1], (1, 1, 1))[0] == pytest.approx(expected, abs=0.5)


def test_hd95_refuses_to_guess_millimetres():
    with pytest.raises(ValueError, match="spacing"):
        HD95Metric([1])(*label_pair(0))


def test_absent_labels():
    a, b = np.array([[0, 7, 7, 900]]), np.array([[0, 7, 5, 5]])
    np.testing.assert_allclose(dice_by_label(a, b, [900, 7, 3]), [0, 2 / 3, np.nan])
    np.testing.assert_allclose(hd95_by_label(a, b, [900, 7], (1, 2)), [np.nan, 1.9])


def test_jacobian_metrics_on_an_analytic_field():
    x = torch.arange(12.0)
    field, mask = torch.zeros(1, 3, 12, 7, 7), torch.zeros(1, 1, 12, 7, 7)
    field[0, 0] = (-(x**2) / 13).view(-1, 1, 1)  # det J = 1 - 2x / 13, which is negative from x = 7
    mask[:, :, 4:8] = 2
    assert float(SDLogJMetric()(field)) == pytest.approx(np.log(4 - 2 * x[2:-2].numpy() / 13).std(), rel=1e-4)
    assert float(FoldedShareMetric()(field)) == pytest.approx(5 / 12)
    assert float(FoldedShareMetric()(field, mask)) == pytest.approx(1 / 4)


def test_a_handler_averages_over_an_engines_cases():
    pairs, engine = [label_pair(0), label_pair(1)], Engine(lambda _, batch: batch)
    LabelDiceHandler([1, 2, 3]).attach(engine, "dice")
    expected = np.mean([dice_by_label(a.numpy(), b.numpy(), [1, 2, 3]) for a, b in pairs])
    assert engine.run(pairs).metrics["dice"] == pytest.approx(expected)


def test_a_lost_label_never_gets_the_best_hd95():
    metric, (_, truth) = HD95Metric([1], SPACING), label_pair(0)
    metric(truth * 0, truth)
    assert metric.aggregate().isnan()


def test_a_field_handler_needs_no_labels():
    fields, engine = torch.randn(2, 1, 3, 7, 7, 7), Engine(lambda _, batch: batch)
    SDLogJHandler().attach(engine, "sdlogj")
    assert engine.run(list(fields)).metrics["sdlogj"] == pytest.approx(float(SDLogJMetric()(fields[:, 0]).mean()))
