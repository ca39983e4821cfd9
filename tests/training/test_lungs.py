"""The lung bundle, on generated lungs saved in the Learn2Reg layout."""

import csv
import json
import shutil

import monai.bundle
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser

import adawarp_monai as ada
from adawarp_monai.datasets.lung_phantoms import lung_phantom
from adawarp_monai.datasets.lungs import LungPairs
from adawarp_monai.io.images import write_image
from adawarp_monai.networks.nets.adacost import Estimate
from adawarp_monai.training.lung_step import LungAugmentation, LungLoss
from adawarp_monai.training.weights import packaged_bundles
from adawarp_monai.workflows.lungs import PrepareLungs
from tests.helpers import root_cause

BUNDLE = packaged_bundles()["nlst"]
CONFIGS = {"training": "train.json", "evaluation": "evaluate.json", "inference": "inference.json"}
LAST = "L_0003_0000__L_0003_0001"


def run(entry, output, bundle=BUNDLE, **overrides):
    monai.bundle.run(entry, config_file=str(bundle / CONFIGS[entry]), output_dir=str(output), **overrides)


def scores(folder):
    with (folder / "cases.csv").open() as stream:
        return {row.pop("case"): {name: float(cell) for name, cell in row.items()} for row in csv.DictReader(stream)}


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    """Three pairs. As in NLST, the validation pair is also listed for training, and only it has landmarks."""
    root, pairs = tmp_path_factory.mktemp("lungs"), []
    for kind in ("images", "masks", "keypoints", "landmarks"):
        (root / f"{kind}Tr").mkdir()
    for number in (1, 2, 3):
        case = lung_phantom(number, size=32, spacing=5)
        for place, side in enumerate(("fixed", "moving")):
            stem = f"L_000{number}_000{place}"
            write_image(root / f"imagesTr/{stem}.nii.gz", case[side])
            write_image(root / f"masksTr/{stem}.nii.gz", case[f"{side}_label"])
            for kind in ("keypoints", "landmarks")[: 1 + (number == 3)]:
                np.savetxt(root / f"{kind}Tr/{stem}.csv", case[kind][place] / 5, delimiter=",")
        pairs.append({side: f"./imagesTr/L_000{number}_000{n}.nii.gz" for n, side in enumerate(("fixed", "moving"))})
    lists = {"training": [{"image": pairs[0]["fixed"]}], "training_paired_images": pairs, "registration_val": pairs[2:]}
    (root / "L_dataset.json").write_text(json.dumps(lists))
    return root


def test_the_splits_are_apart_and_a_missing_file_is_named(layout, tmp_path):
    data = LungPairs(str(layout))
    assert [len(data.pairs(split)) for split in ("training", "validation")] == [2, 1]
    with pytest.raises(ValueError, match="no testing pairs"):
        data.pairs("testing")
    copy = shutil.copytree(layout, tmp_path / "copy")
    (copy / "keypointsTr/L_0001_0001.csv").unlink()
    with pytest.raises(FileNotFoundError, match=r"L_0001_0001\.csv"):
        LungPairs(str(copy)).pairs("training")


def test_keypoints_follow_their_images_through_alignment_and_augmentation():
    case = lung_phantom(0, size=40, spacing=4)
    shifted = ada.Grid(case["moving"].grid.shape, case["moving"].grid.affine + np.outer([20, -12, 8, 0], [0, 0, 0, 1]))
    case |= {key: ada.Image(case[key].array, shifted) for key in ("moving", "moving_label")}
    case["keypoints"] = case["keypoints"][0], case["keypoints"][1] + [20, -12, 8]
    prepared = PrepareLungs(ada.Preprocessing([4] * 3, window=[-1000, 400], alignment="rigid"))(case)
    sample = LungAugmentation([40] * 3, flips=[0, 1, 2])(prepared, np.random.default_rng(1))
    batch = {key: value[None] for key, value in sample.items()}
    moving, fixed = batch["keypoints"].unbind(1)
    block, blank = ada.AdaKPs(3, range_bins=1, smoothness=0.05), torch.zeros(1, 1, 40, 40, 40)
    field = torch.cat([block(fixed, moving, blank), block(moving, fixed, blank)])

    def loss(field, keypoints, dice=0):
        return float(LungLoss(torch.nn.MSELoss(), 0, keypoints, dice=dice)(Estimate(field), batch))

    assert loss(field, 0, dice=1) < 0.7 * loss(0 * field, 0, dice=1)
    assert loss(field, 1) < 0.3 * loss(0 * field, 1) < loss(field.flip(0), 1)


def test_the_keypoint_loss_is_the_mean_distance_inside_the_field():
    field, fixed = torch.ones(1, 2, 5, 5), torch.tensor([[[1.5, 2], [3, 3], [9, 9]]])
    moving = fixed + 1 + torch.tensor([[3, 4], [0, 1], [50, 50]])
    assert ada.KeypointLoss()(field, fixed, moving) == pytest.approx(3)


def test_without_weights_the_bundle_uses_keypoints(layout, tmp_path):
    bare = shutil.copytree(layout, tmp_path / "bare", ignore=shutil.ignore_patterns("images*", "*.json"))
    run("evaluation", tmp_path / "scores", dataset_dir=str(bare))
    rows = scores(tmp_path / "scores")
    assert len(rows) == 3 and rows[LAST]["landmarks_mm"] < rows[LAST]["initial_landmarks_mm"] / 5

    run("inference", tmp_path / "all", dataset_dir=str(bare))
    points = {
        f"{side}_keypoints": str(bare / f"keypointsTr/L_0003_000{n}.csv") for n, side in enumerate(("fixed", "moving"))
    }
    run("inference", tmp_path / "one", fixed=str(bare / "masksTr/L_0003_0000.nii.gz"), space="voxel", **points)
    field = ada.read_field(tmp_path / "one/field.nii.gz")
    np.testing.assert_allclose(field, ada.read_field(tmp_path / "all" / LAST / "field.nii.gz"), atol=1e-4)
    fixed, moving = lung_phantom(3, size=32, spacing=5)["landmarks"]
    error = np.linalg.norm(field.map_points(fixed) - moving, axis=1).mean()
    assert rows[LAST]["landmarks_mm"] == pytest.approx(error, abs=1e-3)


def test_it_is_not_offered_as_a_trained_model(layout, tmp_path):
    pair = {side: str(layout / f"imagesTr/L_0003_000{n}.nii.gz") for n, side in enumerate(("fixed", "moving"))}
    with pytest.raises(ValueError, match="nlst ships no weights"):
        ada.register(**pair, model="nlst")
    assert "ships no weights" in root_cause(run, "inference", tmp_path, **pair)
    assert "not a trained model" in root_cause(run, "evaluation", tmp_path, method="network")


def test_a_run_is_scored_and_used_as_a_model(layout, tmp_path):
    folder, crop = tmp_path / "run", {"samples#augmentation#crop_size": [32] * 3}
    run("training", folder, dataset_dir=str(layout), epochs=2, **crop)
    run("evaluation", tmp_path / "scores", folder, dataset_dir=str(layout))
    found = scores(tmp_path / "scores")[LAST]["landmarks_mm"]
    best = json.loads((folder / "metadata.json").read_text())["eval_metrics"]["validation_landmarks_mm"]
    assert found == pytest.approx(best, abs=1e-3)

    pair = {side: str(layout / f"imagesTr/L_0003_000{n}.nii.gz") for n, side in enumerate(("fixed", "moving"))}
    run("inference", tmp_path / "out", folder, **pair)
    case = lung_phantom(3, size=32, spacing=5)
    steered = ada.register(
        **pair, model=folder, fixed_keypoints=case["keypoints"][0], moving_keypoints=case["keypoints"][1], space="ras"
    )
    plain, driven = (
        np.linalg.norm(field.map_points(case["landmarks"][0]) - case["landmarks"][1], axis=1).mean()
        for field in (ada.read_field(tmp_path / "out/field.nii.gz"), steered.field)
    )
    assert plain == pytest.approx(found, abs=0.05) and driven < plain / 2


def test_the_configs_agree():
    configs = [ConfigParser.load_config_file(BUNDLE / name) for name in CONFIGS.values()]
    for key in ("network_def", "preprocessing"):
        assert configs[0][key] == configs[1][key] == configs[2][key]
