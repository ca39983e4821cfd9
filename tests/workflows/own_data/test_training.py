"""`adawarp train` and its bundle, from files to a model."""

import csv
import json
import shutil

import monai.bundle
import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import adawarp_monai as ada
from adawarp_monai.cli.main import app
from adawarp_monai.registration.tracking import track_frames
from adawarp_monai.training.run_folder import RunFolder
from adawarp_monai.training.weights import WEIGHTS, find_bundle
from adawarp_monai.workflows.own_data import outcome
from tests.workflows.own_data.scans import anatomy, pictures, save_picture, volumes
from tests.zoo.bundles import BUNDLES, REGISTERING, read_config


def train(data, folder, options=""):
    line = ["train", str(data), "-o", str(folder), *options.split()]
    return CliRunner().invoke(app, line, catch_exceptions=False)


@pytest.fixture
def any_gain(monkeypatch):
    """For runs too short to learn."""
    monkeypatch.setattr(outcome, "_LEAST_GAIN", -9)


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    return pictures(tmp_path_factory.mktemp("pictures"))


def test_unlabelled_pictures_give_a_model_that_registers_unseen_ones(flat, tmp_path):
    run = tmp_path / "run"
    result = train(flat, run, "--epochs 2 --pairs-per-epoch 50 --alignment none")
    assert result.exit_code == 0 and "similarity, less folds" in result.output, result.output
    assert "Spacing     1 x 1 mm" in result.output and "Spacing     1 x 1 mm" in (run / "data_summary.txt").read_text()
    assert read_config(run, "train.json")["crop_size"] == [48, 48]
    with (run / "data_split.csv").open() as stream:
        assert len({(row["side"], row["subject"]) for row in csv.DictReader(stream)}) == 6

    fixed, moving = (255 * anatomy((48, 48), (77, visit))[0] for visit in range(2))
    files = [save_picture(tmp_path / f"{n}.png", image) for n, image in enumerate((fixed, moving))]
    warped = np.asarray(ada.register(*files, model=run).warped)[..., 0].T
    assert np.abs(warped - fixed)[4:-4, 4:-4].mean() < 0.7 * np.abs(moving - fixed)[4:-4, 4:-4].mean()
    frames = [ada.read_image(file) for file in files]
    tracked = track_frames(frames, 0, run)[1].from_reference.field_on(frames[0].grid)
    torch.testing.assert_close(tracked.tensor, ada.register(*files, model=run).field.tensor, atol=0.1, rtol=0)
    with pytest.raises(ValueError, match="is 2D, and these scans are 3D"):
        ada.register(*sorted(volumes(tmp_path / "volumes", 1, unlabelled=[0]).iterdir()), model=run, force=True)

    monai.bundle.run("evaluation", config_file=str(run / "evaluate.json"), output_dir=str(tmp_path / "scores"))
    score = json.loads((tmp_path / "scores/summary.json").read_text())["score"]
    assert score == pytest.approx(read_config(run, "metadata.json")["eval_metrics"]["validation_score"], abs=1e-4)
    assert "--overwrite" in train(flat, run, "--epochs 1").output


def test_a_run_that_learns_nothing_fails_and_leaves_no_model(flat, tmp_path):
    result = train(flat, tmp_path, "--epochs 1 --pairs-per-epoch 1 --learning-rate 0")
    assert result.exit_code == 1 and "does not beat doing nothing" in result.output
    assert "does not beat" in read_config(tmp_path, "metadata.json")["failure"]
    with pytest.raises(ValueError, match="not a trained model"):
        ada.load_model(tmp_path)


def test_a_dry_run_and_bad_data_write_nothing(flat, tmp_path):
    assert "5 pairs of 10 scans" in train(flat, tmp_path / "run", "--dry-run").output
    (shutil.copytree(flat, tmp_path / "data") / "p0_0.png").write_text("damaged")
    result = train(tmp_path / "data", tmp_path / "run")
    assert result.exit_code == 1 and "p0_0.png" in result.output and not (tmp_path / "run").exists()


def test_a_stopped_run_resumes_unless_its_data_has_changed(flat, tmp_path, monkeypatch, any_gain):
    data = shutil.copytree(flat, tmp_path / "data")
    options = {"config_file": str(find_bundle("custom") / "train.json"), "dataset_dir": str(data), "alignment": "none"}
    options |= {"epochs": 2, "pairs_per_epoch": 3, "network_def#channels": 16}
    monai.bundle.run("training", output_dir=str(tmp_path / "whole"), **options)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        finish = RunFolder._finish_epoch
        patch.setattr(RunFolder, "_finish_epoch", lambda run, trainer: finish(run, trainer) or 1 / 0)
        monai.bundle.run("training", output_dir=str(tmp_path / "stopped"), **options)
    shutil.copytree(tmp_path / "stopped", tmp_path / "changed")
    monai.bundle.run("training", output_dir=str(tmp_path / "stopped"), **options)
    whole, resumed = (torch.load(tmp_path / name / "checkpoints/last.pt")["network"] for name in ("whole", "stopped"))
    assert all(torch.allclose(whole[key], resumed[key], atol=1e-6) for key in whole)
    assert (tmp_path / "stopped/data_split.csv").is_file()

    save_picture(data / "p0_0.png", 255 * anatomy((48, 48), (0, 5))[0])
    with pytest.raises(RuntimeError) as caught:
        monai.bundle.run("training", output_dir=str(tmp_path / "changed"), **options)
    assert "--overwrite" in str(caught.value.__cause__)


@pytest.mark.parametrize(
    ("visits", "shape", "spacing"),
    [(1, (24, 24, 20), (4, 4, 4)), (1, (5, 28, 24), (9, 2, 2)), (2, (24, 1, 24), (2, 2, 2))],
)
def test_partly_labelled_scans_smaller_than_the_crop(tmp_path, any_gain, visits, shape, spacing):
    data = volumes(tmp_path / "data", 6, visits, shape, spacing, unlabelled=(0, 1))
    result = train(data, tmp_path / "run", "--epochs 1 --pairs-per-epoch 6 --batch-size 3 --crop 32")
    assert result.exit_code == 0 and "dice, less folds" in result.output, result.output
    field = ada.register(data / "sub-0_ses-0.nii", data / "sub-1_ses-0.nii", model=tmp_path / "run").field
    assert field.grid.shape == shape and field.tensor.isfinite().all()


@pytest.mark.parametrize("name", REGISTERING)
def test_fine_tuning_keeps_the_network_and_its_preprocessing(name, tmp_path, any_gain):
    data = volumes(tmp_path / "data", 2, scale=(400, -150))
    result = train(data, tmp_path / "run", f"--from {name} --epochs 1 --pairs-per-epoch 2")
    assert result.exit_code == 0 and f" {name} score" in result.output, result.output
    before, after = ada.load_model(name), ada.load_model(tmp_path / "run")
    assert vars(after.preprocessing) == vars(before.preprocessing)
    first, last = (torch.load(root / WEIGHTS) for root in (BUNDLES[name], tmp_path / "run"))
    assert 0 < max((first[key] - last[key]).abs().max() for key in first) < 0.02
    assert before.metadata["copyright"] in after.metadata["copyright"]
