"""Two real processes on the loopback interface, against one process with twice the batch."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import adawarp_monai as ada
from adawarp_monai.training import distributed
from adawarp_monai.training.weights import WEIGHTS, packaged_bundles
from tests.helpers import save_nifti, texture
from tests.training import processes
from tests.training.test_bundle import root_cause, weights

BUNDLES = packaged_bundles()
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1], "OMP_NUM_THREADS": "1"}
LAST = "checkpoints/last.pt"

# Two steps an epoch for two processes. No list of validation cases divides by two.
HEARTS = {
    "phantoms_per_epoch": 2,
    "network_def#channels": 16,
    "samples#augmentation#crop_size": [32, 32, 4],
    "training_cases": "$[cases.phantom_case(seed, 48) for seed in range(2)]",
    "evaluator#crop_size": [48, 48, 4],
}
BODIES = {
    "pairs_per_epoch": 4,
    "learning_rate": 1e-4,  # Adam makes whole steps of gradients that are only rounding errors
    "preprocessing#alignment": "none",
    "samples#augmentation#crop_size": [32, 32, 32],
    "training_cases": "$@data.subjects()[:2]",
    "evaluator#cases": "$@data.pairs('testing')[:3]",
}
RECIPES = {
    "acdc": HEARTS | {"evaluator#cases": "@training_cases", "network_def#grid": "none"},  # the guide has no gradient
    "acdc_supervised": HEARTS | {"evaluator#cases": "$@training_cases[:1]"},
    "abdomen": BODIES | {"segmenter_epochs": 1, "segmenter_optimizer#lr": 1e-4},
    "brain": BODIES | {"evaluator#cases": "$@data.pairs('validation')[:1]"},
    "nlst": {
        "preprocessing#alignment": "none",
        "samples#augmentation#crop_size": [32, 32, 32],
        "training_cases": "$@data.pairs('testing')[:4]",
    },
    "custom": {"pairs_per_epoch": 4, "alignment": "none", "validation_share": 0.6, "learning_rate": 1e-5},
    "skin": {
        "training_cases": "$skin.skin_cases(None, 'training')[:4]",
        "evaluator#cases": "$skin.skin_cases(None, 'validation')[:3]",
        "network_def#dropout": 0,
        "network_def#fine_tune_stages": 1,
    },
}
# Five samples an epoch, so that one process would run out before the other.
UNEVEN = RECIPES["acdc_supervised"] | {"epochs": 3, "phantoms_per_epoch": 3, "tensorboard": True}


def options(bundle, output_dir, recipe, together=True, **overrides):
    files = [str(BUNDLES[bundle] / name) for name in ("train.json", distributed.OVERLAY)[: 1 + together]]
    common = {"epochs": 1, "batch_size": 1 if together else 2, "precision": "float32", "device": "cpu"}
    return {"config_file": files, "output_dir": str(output_dir)} | common | recipe | overrides


def bundle_command(settings):
    return ["-m", "monai.bundle", "run", "training", *(f"--{key}={value}" for key, value in settings.items())]


def script_command(folder, jobs):
    for rank in range(2):
        (folder / f"rank{rank}").mkdir(exist_ok=True)
    (folder / "jobs.json").write_text(json.dumps(jobs))
    return [processes.__file__, str(folder / "jobs.json")]


def meeting_point():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return ["--master_addr=127.0.0.1", f"--master_port={probe.getsockname()[1]}"]


def two_processes(command, folder):
    launch = [*TORCHRUN, "--nproc_per_node=2", *meeting_point(), *command]
    done = subprocess.run(launch, cwd=folder, env=LOOPBACK, capture_output=True, text=True, timeout=1500)
    assert done.returncode == 0, done.stderr
    return done.stdout


def figures(folder):
    return json.loads((folder / "metadata.json").read_text())["eval_metrics"]


def curve(folder, tag, trainer="training"):
    return {e.step: e.value for e in EventAccumulator(str(folder / "tensorboard" / trainer)).Reload().Scalars(tag)}


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first, LAST)["network"], weights(second, LAST)["network"], rtol=0, atol=0)


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    from transformers import SwinConfig, SwinModel

    encoder = tmp_path_factory.mktemp("swin")
    SwinModel(SwinConfig(embed_dim=16, depths=[1] * 4, num_heads=[1] * 4)).save_pretrained(encoder)
    data = tmp_path_factory.mktemp("data")
    for seed in range(10):
        save_nifti(data / f"{seed}.nii", texture((32, 32), seed), np.eye(4))
    (data / "pairs.csv").write_text("fixed,moving\n" + "".join(f"{n}.nii,{n + 5}.nii\n" for n in range(5)))
    return RECIPES | {
        "skin": RECIPES["skin"] | {"network_def#encoder": str(encoder)},
        "custom": RECIPES["custom"] | {"dataset_dir": str(data / "pairs.csv"), "cache_dir": str(data / "cache")},
    }


@pytest.fixture(scope="module")
def alone(tmp_path_factory, recipes):
    """It also compiles the kernels, so that every later process loads the same code."""
    folder = tmp_path_factory.mktemp("alone")
    for name, recipe in recipes.items():
        with pytest.raises(RuntimeError) if name == "custom" else contextlib.nullcontext():  # it gains nothing
            processes.train(options(name, folder / name, recipe, together=False, tensorboard=True))
    return folder


@pytest.fixture(scope="module")
def killed(tmp_path_factory, alone):
    """Two machines, of which the second dies in the second epoch."""
    folder, settings = tmp_path_factory.mktemp("killed"), options("acdc_supervised", "run", UNEVEN)
    launch = [*TORCHRUN, "--nnodes=2", "--nproc_per_node=1", *meeting_point()]
    script = script_command(folder, {"run": settings | {"die_at": 4}})
    with subprocess.Popen([*launch, "--node_rank=1", *script], cwd=folder, env=LOOPBACK):
        survivor = subprocess.run(
            [*launch, "--node_rank=0", *bundle_command(settings)], cwd=folder, env=LOOPBACK, timeout=600
        )
    return SimpleNamespace(run=folder / "run", status=survivor.returncode)


@pytest.fixture(scope="module")
def together(tmp_path_factory, recipes, killed):
    folder = tmp_path_factory.mktemp("together")
    shutil.copytree(killed.run, folder / "rank0/resumed")
    segmenter = options("abdomen", "interrupted", recipes["abdomen"], segmenter_epochs=2)
    jobs = {name: options(name, name, recipe, tensorboard=True) for name, recipe in recipes.items()} | {
        "unbroken": options("acdc_supervised", "unbroken", UNEVEN),
        "resumed": options("acdc_supervised", "resumed", UNEVEN),
        "unbroken_segmenter": segmenter | {"output_dir": "unbroken_segmenter"},
        "interrupted": segmenter | {"stop_at": 3},
        "resumed_segmenter": segmenter,
        "taken": options("acdc", "acdc", recipes["acdc"]),
        "unequal": options("acdc", "unequal", recipes["acdc"], epochs="$1 + torch.distributed.get_rank()"),
    }
    log = two_processes(script_command(folder, jobs), folder)
    errors = [json.loads((folder / f"rank{rank}/errors.json").read_text()) for rank in range(2)]
    assert errors[0].keys() == {"custom", "interrupted", "taken", "unequal"}, errors
    return SimpleNamespace(first=folder / "rank0", second=folder / "rank1", log=log, errors=errors)


def test_every_trainable_bundle_is_tried():
    assert RECIPES.keys() == {name for name, folder in BUNDLES.items() if (folder / "train.json").is_file()}


@pytest.mark.parametrize("name", RECIPES)
def test_two_processes_take_the_steps_of_one_with_twice_the_batch(name, alone, together):
    one, two = (weights(folder / name, LAST) for folder in (alone, together.first))
    assert one["trainer"] == two["trainer"]

    def gradients(checkpoint):
        states = sorted(checkpoint["optimizer"]["state"].items())
        means = [state.get("momentum", state.get("exp_avg")).flatten() for _, state in states]
        return torch.cat([mean for mean in means if mean.any()])  # a gradient of None may become zeros

    assert (gradients(one) - gradients(two)).norm() < 1e-3 * gradients(one).norm()
    torch.testing.assert_close(two["network"], one["network"], rtol=1e-5, atol=1e-5)
    assert curve(together.first / name, "loss") == pytest.approx(curve(alone / name, "loss"), rel=1e-4)


@pytest.mark.parametrize("name", RECIPES)
def test_validation_counts_each_case_once(name, alone, together):
    assert figures(together.first / name) == pytest.approx(figures(alone / name), rel=1e-3, abs=1e-6)


def test_one_process_writes_and_logs(together):
    assert [path.name for path in together.second.iterdir()] == ["errors.json"]
    assert together.log.count("Epoch 3/3") == 2
    assert together.log.count("Data: ") == len(RECIPES.keys() - {"custom"}) + 7


def test_the_processes_share_their_refusals(together):
    assert together.errors[0] == together.errors[1]
    assert "--overwrite" in together.errors[1]["taken"]
    assert "does not beat doing nothing" in together.errors[1]["custom"]
    assert "disagree" in together.errors[1]["unequal"]


def test_a_killed_run_ends_everywhere_and_resumes_to_the_same_weights(killed, together, tmp_path):
    assert killed.status != 0 and weights(killed.run, LAST)["epoch"] == 1
    shutil.copytree(killed.run, tmp_path / "run")
    log = two_processes(bundle_command(options("acdc_supervised", "run", UNEVEN)), tmp_path)
    assert [line[:9] for line in log.splitlines()] == ["Data: gen", "Resuming ", "Epoch 2/3", "Epoch 3/3"]
    for resumed in (tmp_path / "run", together.first / "resumed"):
        assert_same_weights(resumed, together.first / "unbroken")
        assert curve(resumed, "loss") == curve(together.first / "unbroken", "loss")


def test_the_segmenter_resumes(together):
    assert together.log.count("Segmenter epoch 1/2") == together.log.count("Segmenter epoch 2/2") == 2
    assert_same_weights(together.first / "interrupted", together.first / "unbroken_segmenter")
    assert list(curve(together.first / "abdomen", "loss", "segmenter")) == [1]


def test_another_number_of_processes_resumes_only_with_the_same_whole_batch(killed, tmp_path):
    run = shutil.copytree(killed.run, tmp_path / "run")
    smaller = options("acdc_supervised", run, UNEVEN, overwrite=True)
    assert "times the number of processes 2" in root_cause(processes.train, smaller)
    assert "distributed" not in (run / "train.json").read_text()
    first_epoch = weights(run, LAST)["seconds"]
    processes.train({"config_file": str(run / "train.json"), "output_dir": str(run), "stop_at": 7})  # six are left
    assert weights(run, LAST)["epoch"] == 3 and weights(run, LAST)["seconds"] > first_epoch


def test_the_folder_is_a_model(together):
    run = together.first / "abdomen"
    torch.testing.assert_close(ada.load_model(run).network.state_dict(), weights(run, WEIGHTS))
    assert (run / distributed.OVERLAY).read_text() == (BUNDLES["abdomen"] / distributed.OVERLAY).read_text()


def test_torchrun_without_the_overlay_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert distributed.OVERLAY in root_cause(processes.train, options("acdc", tmp_path, HEARTS, together=False))


def test_a_process_takes_the_gpu_of_its_local_rank(monkeypatch):
    """With mocks for CUDA and for the meeting."""
    calls = Mock(**{"cuda.device_count.return_value": 2, "dist.is_initialized.return_value": False})
    monkeypatch.setattr(distributed, "torch", SimpleNamespace(cuda=calls.cuda, device=torch.device))
    monkeypatch.setattr(distributed, "dist", calls.dist)
    monkeypatch.setattr(os, "environ", {"WORLD_SIZE": "4", "RANK": "3", "LOCAL_RANK": "1"})
    distributed.join(None)
    distributed.leave()
    calls.cuda.set_device.assert_called_once_with(torch.device("cuda:1"))
    calls.dist.init_process_group.assert_called_once_with("nccl", device_id=torch.device("cuda:1"))
    calls.dist.destroy_process_group.assert_called_once()
    with pytest.raises(ValueError, match="its own GPU"):
        distributed.join("cuda:0")
    os.environ["LOCAL_RANK"] = "2"
    with pytest.raises(ValueError, match="more processes than its 2"):
        distributed.join(None)


def test_tensorboard_is_an_option_of_any_runs_config(alone, tmp_path, monkeypatch):
    run = shutil.copytree(alone / "acdc", tmp_path / "run")
    assert curve(run, "validation/dice") == {1: pytest.approx(figures(run)["validation_dice"])}
    config = json.loads((run / "train.json").read_text())
    del config["tensorboard"]
    (run / "train.json").write_text(json.dumps(config))
    again = {"config_file": str(run / "train.json"), "output_dir": str(run), "overwrite": True}
    monkeypatch.setattr("adawarp_monai.training.workflow.find_spec", lambda name: None)
    assert "pip install tensorboard" in root_cause(processes.train, again | {"tensorboard": "true"})
    processes.train(again | {"tensorboard": "false"})
    assert not list(run.glob("tensorboard/*/events*"))
