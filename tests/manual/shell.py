"""Runs the manual's commands in this process where it can, since each new one spends seconds on imports."""

import os
import re
import runpy
import shlex
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from typer.testing import CliRunner

from adawarp_monai.cli.main import app
from tests.zoo.bundles import read_config, short_training


def run(command):
    """Raises if it fails. Returns what `adawarp` printed."""
    command = re.sub(r"\$\((.*?)\)", lambda inner: run(inner[1]).strip(), command)
    match shlex.split(command):
        case ["cd", folder]:
            os.chdir(folder)
        case ["adawarp", *words]:
            short = ["--epochs=1", "--pairs-per-epoch=2"] if words[0] == "train" else []
            result = CliRunner().invoke(app, words + short, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            return result.output
        case ["python", "-m", "monai.bundle", *words]:
            with patch.object(sys, "argv", ["monai.bundle", *words, *_shortening(words)]):
                runpy.run_module("monai.bundle", run_name="__main__")
        case ["torchrun", *words]:
            _torchrun(words)
        case ["antsApplyTransforms", *words]:
            assert pytest.importorskip("ants.internal").get_lib_fn("antsApplyTransforms")(words) == 0
        case _:
            raise ValueError("The tests cannot run this. Teach tests/manual/shell.py, or list it in NOT_RUN.")
    return ""


def _shortening(words):
    if "training" not in words:
        return []
    folder = Path(re.search(r"([^'\[]*)/train\.json", words[words.index("--config_file") + 1])[1])
    config = read_config(folder, "train.json")
    if folder.parent.name == "runs":  # an earlier example's run, which is short already
        return []
    if "training_cases" in config and "augmentation" in config["samples"]:
        short = short_training(folder)
    else:
        short = {key: 1 for key in ("epochs", "pairs_per_epoch") if key in config}
    if "crop_size" in config["evaluator"]:
        short["evaluator#crop_size"] = [32, 32, 16]
    return [f"--{key}={value}" for key, value in short.items()]


def _torchrun(words):
    """At most two processes, which meet on a free loopback port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    start = next(place for place, word in enumerate(words) if word in ("-m", "--no-python"))
    line = [*words[:start], "--nproc-per-node=2", *meeting, *words[start:], *_shortening(words)]
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1],
        "OMP_NUM_THREADS": "1",
    }
    subprocess.run([sys.executable, "-m", "torch.distributed.run", *line], env=environment, check=True, timeout=900)
