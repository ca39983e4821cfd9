"""The skin bundle's configs, run as users run them."""

import csv
import json
import shutil

import monai.bundle
import numpy as np
import pytest
import torch
from monai.metrics import compute_hausdorff_distance
from PIL import Image

import adawarp_monai as ada
from adawarp_monai.datasets.skin import generated_lesion, skin_cases
from adawarp_monai.training.skin_samples import LesionViews
from adawarp_monai.training.skin_step import KeptFeatures, LesionLoss
from adawarp_monai.training.weights import WEIGHTS, packaged_bundles
from adawarp_monai.transforms.photographs import PhotographPreprocessing
from tests.training.test_bundle import root_cause, weights

BUNDLE = packaged_bundles()["skin"]


def infer(bundle, photographs, output, **overrides):
    config = str(bundle / "inference.json")
    monai.bundle.run("inference", config_file=config, dataset_dir=str(photographs), output_dir=str(output), **overrides)


def evaluate(bundle, data, output, **overrides):
    config = str(bundle / "evaluate.json")
    monai.bundle.run("evaluation", config_file=config, dataset_dir=str(data), output_dir=str(output), **overrides)
    return json.loads((output / "summary.json").read_text())


def dice(first, second):
    first, second = np.asarray(first) > 0, np.asarray(second) > 0
    return 2 * (first & second).sum() / (first.sum() + second.sum())


@pytest.fixture(scope="module")
def isic(tmp_path_factory):
    """The official folders, with their stray text files."""
    root = tmp_path_factory.mktemp("isic")
    for part, seeds in {"Training": range(8), "Validation": range(8, 11)}.items():
        images, masks = root / f"ISIC2018_Task1-2_{part}_Input", root / f"ISIC2018_Task1_{part}_GroundTruth"
        for folder in (images, masks):
            folder.mkdir()
            (folder / "LICENSE.txt").touch()
        for seed in seeds:
            case = generated_lesion(seed, (60, 70 + seed))
            case["image"].save(images / f"ISIC_{seed:07d}.jpg")
            case["label"].save(masks / f"ISIC_{seed:07d}_segmentation.png")
    return root


@pytest.fixture(scope="module")
def train(tiny_swin, isic):
    tiny = {
        "dataset_dir": str(isic),
        "epochs": 4,
        "batch_size": 2,
        "views": 2,
        "schedule#warm_up": 0,
        "preprocessing#size": [64, 64],
        "network_def#channels": 16,
        "network_def#encoder": str(tiny_swin),
    }
    config = str(BUNDLE / "train.json")
    return lambda folder, **overrides: monai.bundle.run(
        "training", config_file=config, output_dir=str(folder), **tiny | overrides
    )


@pytest.fixture(scope="module")
def run(train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(folder)
    return folder


def test_a_runs_scores_are_those_of_the_masks_that_it_writes(run, isic, tmp_path):
    summary = evaluate(run, isic, tmp_path / "scores")
    infer(run, isic / "ISIC2018_Task1-2_Validation_Input", tmp_path / "masks")
    rows = list(csv.DictReader((tmp_path / "scores/cases.csv").read_text().splitlines()))
    assert summary["photographs"] == len(rows) == 3
    assert summary["dice"] > 0.8
    for row in rows:
        truth = isic / f"ISIC2018_Task1_Validation_GroundTruth/{row['case']}_segmentation.png"
        masks = [np.asarray(Image.open(path)) > 0 for path in (tmp_path / f"masks/{row['case']}.png", truth)]
        distance = compute_hausdorff_distance(*(torch.tensor(mask)[None, None] for mask in masks), percentile=95)
        assert float(row["dice"]) == pytest.approx(dice(*masks), abs=1e-4)
        assert float(row["hd95_pixels"]) == pytest.approx(distance.item(), abs=1e-4)


def test_a_stopped_run_resumes_to_the_same_weights(run, train, tmp_path, monkeypatch, capsys):
    steps, loss = iter(range(10)), LesionLoss.forward
    with monkeypatch.context() as patch:
        patch.setattr(LesionLoss, "forward", lambda self, x, y: loss(self, x * (1 if next(steps) < 9 else np.nan), y))
        assert "loss is nan" in root_cause(train, tmp_path)
    train(tmp_path)
    assert "Resuming after epoch 2" in capsys.readouterr().out
    last = (weights(folder, "checkpoints/last.pt")["network"] for folder in (run, tmp_path))
    torch.testing.assert_close(*last, rtol=0, atol=0)


def test_fine_tuning_moves_the_chosen_stages_gently_and_admits_to_generated_data(run, train, isic, tiny_swin, tmp_path):
    options = {"dataset_dir": None, "epochs": 1, "batch_size": 16, "network_def#fine_tune_stages": 1}
    train(tmp_path / "run", initial_weights=str(run), **options)
    pretrained = ada.AdaSwin(encoder=tiny_swin, fine_tune_stages=1).encoder.state_dict(prefix="encoder.")
    tuned = weights(tmp_path / "run")
    assert tuned.keys() - weights(run).keys() == pretrained.keys()
    assert 0 < max((tuned[name] - weight).abs().max() for name, weight in pretrained.items()) < 2e-4
    with pytest.warns(UserWarning, match="generated"):
        evaluate(tmp_path / "run", isic, tmp_path / "scores")


@pytest.mark.parametrize(("gigabytes", "kept"), [(1, 2), (0, 0)])
def test_kept_features_change_nothing(tiny_swin, gigabytes, kept):
    network, images = ada.AdaSwin("unet", encoder=tiny_swin).eval(), torch.rand(2, 3, 32, 64)
    wrapped = KeptFeatures(network, "float32", gigabytes)
    wrapped(images, [5, 7])
    torch.testing.assert_close(wrapped(images.flip(0), [7, 5]), network(images.flip(0)), atol=1e-4, rtol=1e-4)
    assert len(wrapped.kept) == kept


def test_a_key_names_one_view_whose_mask_lies_on_its_lesion():
    samples, seen = LesionViews(skin_cases(None, "validation"), PhotographPreprocessing([48, 48]), 0, 3), {}
    for samples.epoch in range(6):
        for sample in (samples[index] for index in range(len(samples))):
            assert torch.equal(seen.setdefault(int(sample["key"]), sample["image"]), sample["image"])
            grey = sample["image"].mean(0)
            assert dice(grey < (grey.max() + grey.quantile(0.02)) / 2, sample["label"][0] > 0.5) > 0.85
    assert len({image.sum().item() for image in seen.values()}) == 24


def test_a_bad_photograph_costs_only_its_own_mask_and_nothing_is_replaced_unasked(run, tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"
    source.mkdir()
    (source / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    assert "broken.jpg" in root_cause(infer, run, source, output)
    assert not output.exists()
    for name, shape in {"a.jpg": (40, 50), "a.png": (51, 33), "b.JPEG": (1, 1)}.items():
        generated_lesion(0)["image"].resize(shape).save(source / name)
    before = {path: path.read_bytes() for path in source.iterdir()}
    assert "1 of 4 photographs have no mask.\nCannot read" in root_cause(infer, run, source, output)
    sizes = {path.name: Image.open(path).size for path in output.iterdir()}
    assert sizes == {"a.jpg.png": (40, 50), "a.png.png": (51, 33), "b.png": (1, 1)}
    assert "--overwrite" in root_cause(infer, run, source, output, overwrite="false")
    assert "holds the photographs" in root_cause(infer, run, source, output / "../in", overwrite=True)
    assert {path: path.read_bytes() for path in source.iterdir()} == before
    (source / "broken.jpg").unlink()
    infer(run, source, output, overwrite=True)


def test_mistakes_are_named(run, train, isic, tmp_path):
    data, output = shutil.copytree(isic, tmp_path / "data"), tmp_path / "out"
    assert "--overwrite" in root_cause(train, run)
    assert "--epoch." in root_cause(train, output, epoch=1)
    assert "ISIC2018_Task1-2_Training_Input" in root_cause(train, output, dataset_dir=str(tmp_path))
    assert "holds no JPEG or PNG" in root_cause(infer, run, data, output)
    mask = data / "ISIC2018_Task1_Training_GroundTruth/ISIC_0000007_segmentation.png"
    Image.open(mask).rotate(90, expand=True).save(mask)
    assert f"{mask} is 60 x 77" in root_cause(train, output, dataset_dir=str(data))
    mask.unlink()
    assert f"{mask} is missing" in root_cause(train, output, dataset_dir=str(data))
    assert not output.exists()
    with pytest.raises(ValueError, match="segmentation model"):
        ada.load_model("skin")


def test_the_configs_agree_and_ship_the_head_alone():
    configs = [json.loads((BUNDLE / f"{part}.json").read_text()) for part in ("train", "evaluate", "inference")]
    for key in ("network_def", "preprocessing"):
        assert configs[0][key] == configs[1][key] == configs[2][key]
    assert (BUNDLE / WEIGHTS).stat().st_size < 5e6


def test_shipped_weights_find_a_lesion_however_it_is_saved(tmp_path):
    case, exif = generated_lesion(1000, (300, 400)), Image.Exif()
    exif[274] = 6
    case["image"].rotate(90, expand=True).save(tmp_path / "turned.jpg", exif=exif)
    case["image"].convert("L").save(tmp_path / "grey.png")
    case["image"].quantize().save(tmp_path / "palette.png")
    infer(BUNDLE, tmp_path, tmp_path / "masks")
    for name in ("turned", "grey", "palette"):
        mask = Image.open(tmp_path / f"masks/{name}.png")
        assert set(np.unique(mask)) == {0, 255}
        assert dice(mask, case["label"]) > 0.9


def test_shipped_weights_on_real_lesions(real_data, tmp_path):
    assert evaluate(BUNDLE, real_data / "skin", tmp_path)["dice"] >= 0.93
