"""The bundles' configs, run as users run them."""

import csv
import json
import shutil
import signal
import subprocess
import sys

import monai.bundle
import pytest
import torch

import adawarp_monai as ada
from adawarp_monai.datasets.phantoms import phantom_case
from adawarp_monai.io.images import write_image
from adawarp_monai.networks.inference import count_multiply_adds
from adawarp_monai.training.weights import WEIGHTS, packaged_bundles
from tests.helpers import root_cause

BUNDLES = packaged_bundles()
TRAIN = str(BUNDLES["acdc"] / "train.json")
TINY = {
    "epochs": 3,
    "validate_every": 2,
    "phantoms_per_epoch": 2,
    "network_def#channels": 16,
    "samples#augmentation#crop_size": [32, 32, 4],
    "samples#cases#data": "$@training_cases[:4]",
    "evaluator#cases": "$cases.cardiac_cases(None, 'validation')[:1]",
}


def train(folder, config=TRAIN, **overrides):
    monai.bundle.run("training", config_file=config, output_dir=str(folder), **TINY | overrides)


def weights(folder, name=WEIGHTS):
    return torch.load(folder / name, weights_only=True)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(folder)
    return folder


@pytest.fixture
def pair(tmp_path):
    case = phantom_case(1000)
    for side in ("fixed", "moving"):
        write_image(tmp_path / f"{side}.nii.gz", case[side])
    return {side: str(tmp_path / f"{side}.nii.gz") for side in ("fixed", "moving")}


@pytest.mark.usefixtures("run")  # which compiles the kernels, so that all three processes load the same code
def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    def command(folder):
        options = [f"--{key}={value}" for key, value in (TINY | {"config_file": TRAIN, "output_dir": folder}).items()]
        return [sys.executable, "-m", "monai.bundle", "run", "training", *options]

    unbroken, killed = folders = tmp_path / "unbroken", tmp_path / "killed"
    subprocess.run(command(unbroken), capture_output=True, check=True)
    with subprocess.Popen(command(killed), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "Data: generated phantoms\n"
        assert process.stdout.readline().startswith("Epoch 1/3")
        process.send_signal(signal.SIGKILL)
    assert "Resuming after epoch" in subprocess.run(command(killed), capture_output=True, text=True, check=True).stdout
    torch.testing.assert_close(weights(killed), weights(unbroken), rtol=0, atol=0)
    torch.testing.assert_close(
        *(weights(folder, "checkpoints/last.pt")["network"] for folder in folders), rtol=0, atol=0
    )


def test_a_runs_folder_is_a_model_that_admits_to_phantoms(run, pair, tmp_path):
    with pytest.warns(UserWarning, match="generated phantoms"):
        result = ada.register(**pair, model=run)
    monai.bundle.run("inference", config_file=str(run / "inference.json"), output_dir=str(tmp_path / "out"), **pair)
    torch.testing.assert_close(ada.read_field(tmp_path / "out/field.nii.gz").tensor, result.field.tensor)


def test_evaluation_writes_cases_and_a_summary(tmp_path):
    monai.bundle.run(
        "evaluation", config_file=str(BUNDLES["acdc"] / "evaluate.json"), split="validation", output_dir=str(tmp_path)
    )
    rows, summary = (
        list(csv.DictReader((tmp_path / "cases.csv").open())),
        json.loads((tmp_path / "summary.json").read_text()),
    )
    assert len(rows) == summary["pairs"] == 10
    assert summary["dice"] == pytest.approx(sum(float(row["dice"]) for row in rows) / 10, abs=1e-5)
    assert summary["dice"] > summary["initial_dice"] + 0.15


def test_an_earlier_result_is_replaced_only_when_asked(run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run")
    first = ada.load_model(folder)
    assert ada.load_model(folder) is first
    assert "--overwrite" in root_cause(train, folder)
    assert "--overwrite" in root_cause(train, folder, epochs=1, overwrite="false")
    assert "loss is nan" in root_cause(train, folder, overwrite=True, **{"loss#smoothness": float("nan")})
    torch.testing.assert_close(weights(folder), weights(run))
    train(folder, epochs=1, batch_size=2, overwrite="true")
    retrained = ada.load_model(folder).network.state_dict()
    torch.testing.assert_close(retrained, weights(folder))
    assert not torch.equal(retrained["guidance.ramp"], first.network.guidance.ramp)


def test_mistakes_are_named(tmp_path):
    assert "--epoch." in root_cause(train, tmp_path, epoch=1)
    assert str(tmp_path / "nowhere") in root_cause(train, tmp_path, dataset_dir=str(tmp_path / "nowhere"))
    assert "never replaces" in root_cause(train, BUNDLES["acdc_supervised"], overwrite=True)
    assert "--moving" in root_cause(
        monai.bundle.run, "inference", config_file=str(BUNDLES["acdc"] / "inference.json"), fixed="a.nii"
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("configs", [["acdc/train.json", "acdc/paper.json"], ["acdc_supervised/train.json"]])
def test_other_recipes_take_steps(configs, tmp_path):
    paths = [str(BUNDLES["acdc"].parent / name) for name in configs]
    train(tmp_path, paths, epochs=1, phantoms_per_epoch=0, **{"evaluator#crop_size": [48, 48, 4]})
    torch.manual_seed(0)
    start = monai.bundle.ConfigParser(json.loads((tmp_path / "inference.json").read_text())).network_def
    changed = [not torch.equal(weight, weights(tmp_path)[name]) for name, weight in start.state_dict().items()]
    assert sum(changed) > 0.9 * len(changed)


@pytest.mark.parametrize("damage", ["nested", "missing", "truncated"])
def test_weights_load_strictly(run, tmp_path, damage):
    folder = shutil.copytree(run, tmp_path / "run")
    state = weights(run)
    torch.save(
        {"nested": {"model": state}, "missing": dict(list(state.items())[1:])}.get(damage, state), folder / WEIGHTS
    )
    if damage == "truncated":
        (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:5000])
    with pytest.raises(ValueError, match=r"model\.pt does not hold weights"):
        ada.load_model(folder)


@pytest.mark.parametrize(("name", "budget"), [("acdc", 7e9), ("acdc_supervised", 20e9)])
def test_a_bundles_configs_agree_and_keep_to_its_budget(name, budget):
    configs = [json.loads((BUNDLES[name] / f"{part}.json").read_text()) for part in ("train", "evaluate", "inference")]
    for key in ("network_def", "preprocessing"):
        assert configs[0][key] == configs[1][key] == configs[2][key]
    assert count_multiply_adds(ada.load_model(name).network, torch.empty(1, 2, 128, 128, 16)) < budget


@pytest.mark.parametrize("part", ["train", "evaluate", "inference"])
def test_the_heart_bundles_differ_only_in_their_recipe(part):
    plain, supervised = (
        json.loads((BUNDLES[name] / f"{part}.json").read_text()) for name in ("acdc", "acdc_supervised")
    )
    recipe = {
        "network_def",
        "loss",
        "epochs",
        "validate_every",
        "phantoms_per_epoch",
        "trim",
        "real_masks",
        "output_dir",
    }
    assert {key for key in plain | supervised if plain.get(key) != supervised.get(key)} <= recipe


@pytest.mark.parametrize(("name", "least_dice"), [("acdc", 0.84), ("acdc_supervised", 0.89)])
def test_shipped_weights_on_real_hearts(real_data, tmp_path, name, least_dice):
    config = str(BUNDLES[name] / "evaluate.json")
    monai.bundle.run("evaluation", config_file=config, dataset_dir=str(real_data / "acdc"), output_dir=str(tmp_path))
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["initial_dice"] == pytest.approx(0.5805, abs=0.003)
    assert summary["dice"] >= least_dice
    assert summary["folded_share"] <= 0.001
