"""The abdomen and brain bundles, and the pieces of their training."""

import json
import shutil

import monai.bundle
import numpy as np
import pytest
import torch
from monai.losses import DiceLoss
from monai.networks.nets import UNet

import adawarp_monai as ada
from adawarp_monai.datasets.bodies import body_phantom
from adawarp_monai.datasets.learn2reg import Learn2Reg
from adawarp_monai.geometry.image import Image
from adawarp_monai.geometry.transform import moved
from adawarp_monai.io.images import write_image
from adawarp_monai.metrics.overlap import dice_by_label
from adawarp_monai.registration.model_inputs import AlignSubject
from adawarp_monai.registration.synthesis import synthesise_subjects
from adawarp_monai.training import objective
from adawarp_monai.training.contrasts import random_contrast, random_surroundings
from adawarp_monai.training.samples import SubjectPairs, collate_stacks
from adawarp_monai.training.volume_augmentation import VolumeAugmentation, coded_masks
from adawarp_monai.training.weights import WEIGHTS, packaged_bundles
from adawarp_monai.workflows.own_data.listing import read_listing
from tests.helpers import root_cause

BUNDLES = packaged_bundles()
TINY = {"epochs": 1, "pairs_per_epoch": 2, "samples#augmentation#crop_size": [32, 32, 32]}
STEPS = ada.Preprocessing([4.0] * 3, window=[-125, 275], alignment="affine")


@pytest.fixture(scope="module")
def learn2reg(tmp_path_factory):
    root = tmp_path_factory.mktemp("Bodies")
    for folder in ("imagesTr", "labelsTr", "labels_only"):
        (root / folder).mkdir()
    scans = [{"image": f"./imagesTr/b{n}.nii.gz", "label": f"./labelsTr/b{n}.nii.gz"} for n in range(4)]
    for seed, scan in enumerate(scans):
        for key, path in scan.items():
            write_image(root / path, body_phantom(seed, 32, 6)[key])
    write_image(root / "labels_only/b9.nii.gz", body_phantom(9, 32, 6)["label"])
    pairs = [{"fixed": "imagesTr/b2.nii.gz", "moving": "./imagesTr/b3.nii.gz"}]
    (root / "Bodies_dataset.json").write_text(
        json.dumps({"name": "Bodies", "training": scans, "registration_val": pairs})
    )
    return root


def train(name, folder, data, overlays=(), **overrides):
    configs = [str(BUNDLES[name] / config) for config in ("train.json", *overlays)]
    monai.bundle.run("training", config_file=configs, dataset_dir=str(data), output_dir=str(folder), **TINY | overrides)
    return torch.load(folder / WEIGHTS, weights_only=True)


def segmenter_of(weights):
    return {name: value for name, value in weights.items() if name.startswith("features.")}


def test_validation_subjects_are_never_trained_on(learn2reg):
    data = Learn2Reg(learn2reg)
    assert [subject["name"] for subject in data.subjects()] == ["b0", "b1"]
    assert [case["name"] for case in data.pairs("validation")] == ["b2__b3"]


def test_a_missing_scan_is_named(learn2reg, tmp_path):
    root = shutil.copytree(learn2reg, tmp_path / "data")
    (root / "labelsTr/b1.nii.gz").unlink()
    assert "labelsTr/b1.nii.gz is missing" in root_cause(train, "brain", tmp_path / "run", root)


@pytest.mark.parametrize(
    ("name", "factor", "message"),
    [
        ("brain", 20_000, "b0.nii.gz holds labels from 0 to 120000"),
        ("brain", -1, "b0.nii.gz holds labels from -6 to 0"),
        ("brain", 0.999, "b0.nii.gz is not a label map"),
        ("abdomen", 10, "values above 16"),
    ],
)
def test_labels_that_a_bundle_cannot_learn_are_refused(learn2reg, tmp_path, name, factor, message):
    root = shutil.copytree(learn2reg, tmp_path / "data", ignore=shutil.ignore_patterns("labels_only"))
    for path in root.glob("labelsTr/*"):
        labels = ada.read_image(path)
        write_image(path, Image(labels.array.astype(np.float32) * factor, labels.grid))
    assert message in root_cause(train, name, tmp_path / "run", root)


def test_the_hidden_twins_that_macos_leaves_are_passed_over(learn2reg, tmp_path):
    root = shutil.copytree(learn2reg, tmp_path / "data")
    for twin in ("._Bodies_dataset.json", "labels_only/._b9.nii.gz"):
        (root / twin).write_bytes(b"\0\5\26\7")
    assert [path.name for path in Learn2Reg(root).label_maps()] == ["b9.nii.gz"]
    assert [fixed.image.name for fixed, _ in read_listing(root).validation] == ["b2.nii.gz"]


def test_the_segmenter_is_trained_first_then_frozen_and_is_not_trained_twice(learn2reg, tmp_path):
    weights = train("abdomen", tmp_path, learn2reg, segmenter_epochs=1)
    checkpoint = tmp_path / "checkpoints/segmenter.pt"
    step, written = torch.load(checkpoint, weights_only=True), checkpoint.stat().st_mtime_ns
    assert len(step["optimizer"]["state"]) == len(step["network"])
    torch.testing.assert_close(segmenter_of(weights), {f"features.network.{k}": v for k, v in step["network"].items()})
    for name in (WEIGHTS, "checkpoints/last.pt"):  # as if killed between the two steps
        (tmp_path / name).unlink()
    torch.testing.assert_close(train("abdomen", tmp_path, learn2reg, segmenter_epochs=1), weights, atol=1e-3, rtol=0)
    assert checkpoint.stat().st_mtime_ns == written


def test_the_papers_recipe_takes_steps_with_the_shipped_segmenter(learn2reg, tmp_path):
    small = {"preprocessing#spacing": [8.0] * 3, "samples#augmentation#crop_size": [16] * 3}
    weights = train("abdomen", tmp_path, learn2reg, ["paper.json"], segmenter_weights="abdomen", **small)
    shipped = ada.load_model("abdomen").network.state_dict()
    torch.testing.assert_close(segmenter_of(weights), segmenter_of(shipped), rtol=0, atol=0)


def test_another_bundles_network_fills_the_slot(learn2reg, tmp_path):
    layout = {"spatial_dims": 3, "in_channels": 1, "out_channels": 20, "channels": [4, 8], "strides": [2]}
    foreign = UNet(**layout).state_dict()
    for folder in ("configs", "models"):
        (tmp_path / "zoo" / folder).mkdir(parents=True)
    (tmp_path / "zoo/configs/inference.json").write_text(json.dumps({"network_def": {"_target_": "UNet", **layout}}))
    torch.save(foreign, tmp_path / "zoo" / WEIGHTS)
    network = {"_target_": "adawarp_monai.bundle_network", "folder": str(tmp_path / "zoo")}
    slot = {"network_def#features#network": network, "network_def#features#out_channels": 20}
    train("abdomen", tmp_path / "run", learn2reg, segmenter_epochs=0, **slot)
    torch.testing.assert_close(ada.load_model(tmp_path / "run").network.features.network.state_dict(), foreign)


def test_evaluation_scores_the_field_that_register_gives(learn2reg, tmp_path):
    train("brain", tmp_path / "run", learn2reg, **{"preprocessing#spacing": [6.0] * 3})
    config = str(tmp_path / "run/evaluate.json")
    monai.bundle.run("evaluation", config_file=config, dataset_dir=str(learn2reg), output_dir=str(tmp_path / "scores"))
    (case,) = Learn2Reg(learn2reg).pairs("validation")
    field = ada.register(case["fixed"], case["moving"], tmp_path / "run", force=True).field
    warped = field.warp_labels(ada.read_image(case["moving_label"]))
    dice = dice_by_label(warped.array, ada.read_image(case["fixed_label"]).array, range(1, 7)).mean()
    summary = json.loads((tmp_path / "scores/summary.json").read_text())
    assert summary["dice"] == pytest.approx(dice, abs=2e-3)
    assert abs(summary["dice"] - summary["initial_dice"]) > 0.005  # or any field would agree


def test_samples_pair_subjects_through_their_frames():
    body, shift = body_phantom(0), np.eye(4)
    shift[:3, 3] = (200, -90, 40)
    away = {key: Image(np.roll(body[key].array, 4, 0), moved(body[key].grid, shift)) for key in ("image", "label")}
    subjects = list(map(AlignSubject(STEPS, body), (body, away)))
    sample = SubjectPairs(subjects, VolumeAugmentation([32] * 3, jitter=0, bend=0), 0, 1)[0]
    assert DiceLoss(batch=True)(sample["mask"][:1, :6], sample["mask"][1:, :6]) < 0.1
    assert (sample["target"][0] - sample["target"][1]).abs().mean() < 0.01


def test_a_synthesised_scan_shows_the_label_maps_organs(tmp_path):
    donor, wanted = body_phantom(0), body_phantom(5)
    write_image(tmp_path / "map.nii.gz", wanted["label"])
    prepare = AlignSubject(STEPS, donor)
    (subject,) = synthesise_subjects([tmp_path / "map.nii.gz"], [prepare(donor)], STEPS)
    truth, organs = prepare(wanted), subject["label"] > 0
    assert torch.equal(subject["label"], truth["label"])
    errors = [(scan["image"] - truth["image"])[organs].abs().mean() for scan in (subject, prepare(donor))]
    assert errors[0] < errors[1] / 2


def test_the_overlap_term_is_monais_dice_loss():
    masks, truth = torch.rand(2, 2, 3, 4, 5, 3, dtype=torch.float64)
    expected = DiceLoss(squared_pred=True, smooth_nr=1, smooth_dr=1)(masks, truth)
    torch.testing.assert_close(objective._overlap_error(masks, truth).mean(), expected)
    assert torch.autograd.gradcheck(objective._overlap_error, (masks.requires_grad_(), truth))


def test_recomputing_changes_no_gradient(monkeypatch):
    subjects = [
        AlignSubject(ada.Preprocessing([8.0] * 3, alignment="none"), body_phantom(0))(body_phantom(n)) for n in (0, 1)
    ]
    sample = collate_stacks([SubjectPairs(subjects, VolumeAugmentation([16] * 3), 0, 1)[0]])
    network, gradients = ada.AdaCostNet(features=ada.MindDescriptor()), []
    loss = objective.RegistrationLoss(ada.LocalNCCLoss(), 1, folding=1, consistency=1, dice=1)
    for large in (1e9, 0):
        monkeypatch.setattr("adawarp_monai.networks.recomputing._LARGE", large)
        total = loss(objective.BothWays(network, "float32")(sample["image"]), sample)
        gradients.append(torch.autograd.grad(total, list(network.parameters())))
    torch.testing.assert_close(*gradients)


def test_coded_masks_estimate_the_dice_of_many_labels():
    blocks = torch.arange(1, 65).view(4, 4, 4).kron(torch.ones(6, 6, 6, dtype=torch.long))
    maps = torch.stack([blocks, blocks.roll(2, 0)])  # each label keeps two thirds of its voxels
    codes = [coded_masks(maps, np.random.default_rng(seed)) for seed in range(20)]
    assert np.mean([objective._overlap_error(*pair.split(1)) for pair in codes]) == pytest.approx(1 / 3, abs=0.02)


def test_random_contrasts_reorder_tissues_and_surroundings_spare_the_inside():
    subject = AlignSubject(STEPS, body_phantom(0))(body_phantom(0))
    image, labels, rng = subject["image"][0], subject["label"][0].long(), np.random.default_rng(0)
    contrasts = [random_contrast(image, labels, rng) for _ in range(12)]
    assert {bool(new[labels == 1].mean() > new[labels == 3].mean()) for new in contrasts} == {True, False}
    assert all(new.min() >= 0 and new.max() <= 1 for new in contrasts)
    dressed, inside = random_surroundings(image, rng), image > 0.02
    assert dressed[~inside].mean() > 0.05
    assert (dressed / image)[inside].std() < 1e-5


@pytest.mark.parametrize("name", ["abdomen", "brain"])
def test_configs_agree(name):
    configs = [json.loads((BUNDLES[name] / f"{part}.json").read_text()) for part in ("train", "evaluate", "inference")]
    for key in ("network_def", "preprocessing"):
        assert configs[0][key] == configs[1][key] == configs[2][key]


@pytest.mark.parametrize(("name", "data", "least_dice"), [("abdomen", "AbdomenCTCT", 0.64), ("brain", "BrainMR", 0.56)])
def test_shipped_weights_on_real_scans(real_data, tmp_path, name, data, least_dice):
    config = str(BUNDLES[name] / "evaluate.json")
    monai.bundle.run("evaluation", config_file=config, dataset_dir=str(real_data / data), output_dir=str(tmp_path))
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["dice"] >= least_dice
    assert summary["sdlogj"] <= 0.17
    assert summary["folded_share"] <= 0.001
