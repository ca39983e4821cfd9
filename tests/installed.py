"""What `make test-install` runs in a clean environment, against the installed package."""

import os
import subprocess
import sys
from pathlib import Path

import monai.bundle
import pytest
from typer.testing import CliRunner

import adawarp_monai as ada
from adawarp_monai.cli.main import app
from tests.zoo.bundles import BUNDLES, REGISTERING, dice_gain, generated_case, save_pair, short_training

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")


def adawarp(*arguments):
    return subprocess.check_output([Path(sys.executable).with_name("adawarp"), *arguments], text=True).strip()


def test_the_package_holds_every_file_of_the_bundles():
    def files(root):
        return {path.relative_to(root) for path in root.rglob("*") if path.is_file()}

    installed = BUNDLES["acdc"].parent
    assert installed.is_relative_to(sys.prefix)
    assert files(installed) == files(Path(os.environ["CHECKOUT"], "bundles"))
    assert (installed.parent / "py.typed").is_file()


def test_a_bundle_is_packed_with_its_licence(tmp_path):
    adawarp("pack", "acdc", "-o", tmp_path)
    assert b"Apache License" in next(tmp_path.glob("*.zip")).read_bytes()


@pytest.mark.parametrize("name", REGISTERING)
def test_each_model_registers_a_pair(name, tmp_path):
    case = generated_case(name)
    line = ["register", *save_pair(case, tmp_path).values(), "-o", str(tmp_path), "--model", name, "--force"]
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    field = ada.read_field(tmp_path / "field.nii.gz")
    assert 1 < field.tensor.abs().max() < 48
    if name.startswith("acdc"):  # only generated hearts are like the real thing
        assert dice_gain(case, field) > 0.05
    assert (tmp_path / "report.html").is_file()


@pytest.mark.parametrize("name", REGISTERING)
def test_each_model_trains_from_its_packaged_config(name, tmp_path):
    configs = Path(adawarp("models", name, "--configs"))
    options = short_training(configs) | {"initial_weights": name, "output_dir": str(tmp_path)}
    monai.bundle.run("training", config_file=str(configs / "train.json"), **options)
    before, after = (ada.load_model(model).network.state_dict() for model in (name, tmp_path))
    assert any(not weight.equal(before[key]) for key, weight in after.items())
