"""`adawarp models`, `adawarp pack`, and the models that `adawarp register` refuses."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from adawarp_monai.cli.main import app
from adawarp_monai.training.weights import WEIGHTS
from adawarp_monai.zoo.model import load_model
from tests.results import save_shifted_pair
from tests.zoo.bundles import BUNDLES, REGISTERING, TRAINED, read_config

ZIP = "adawarp_mine_v0.1.0.zip"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The command, beside a bundle's folder `mine`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(BUNDLES["acdc"], "mine")
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


def change_metadata(**changes):
    Path("mine/metadata.json").write_text(json.dumps(read_config(Path("mine"), "metadata.json") | changes))


def test_every_model_is_listed_without_importing_torch():
    code = "import sys, adawarp_monai.cli.main as cli; cli.app(standalone_mode=False); sys.exit('torch' in sys.modules)"
    listing = subprocess.run([sys.executable, "-c", code, "models"], capture_output=True, text=True, check=True).stdout
    for (name, root), block in zip(BUNDLES.items(), listing.split("\n\n"), strict=True):
        metadata, text = read_config(root, "metadata.json"), " ".join(block.split())
        assert text.startswith(f"{name}: ")
        assert metadata["anatomy"] in text and metadata["copyright"] in text
        assert ("Weights none" not in text) == (name in TRAINED)
        assert all(key.replace("_", " ") in text for key in metadata.get("eval_metrics", {}))


def test_a_zip_holds_one_folder_in_the_zoos_layout(run):
    assert run("pack mine -o out").exit_code == 0
    with zipfile.ZipFile(f"out/{ZIP}") as archive:
        archive.extractall("unpacked")
    [root] = Path("unpacked").iterdir()
    assert root.name == "adawarp_mine"
    assert {path.name for path in root.iterdir()} == {"LICENSE", "configs", "docs", "models"}
    assert re.search("CC BY-NC-SA.*Apache License", (root / "LICENSE").read_text(), re.DOTALL)
    assert "](../" not in (root / "docs/README.md").read_text()
    assert Path(run(f"models {root} --configs").output.strip()).samefile(root / "configs")
    assert run(f"pack {root} -o again").exit_code == 0
    assert Path(f"again/{ZIP}").read_bytes() == Path(f"out/{ZIP}").read_bytes()


def test_the_bytes_depend_on_content_alone(run):
    for path in Path("mine").rglob("*.*"):
        os.utime(path, (1e9, 1e9))
        path.chmod(0o700)
    Path("mine/models/.DS_Store").write_text("litter")
    run("pack mine -o first"), run("pack acdc --name mine -o second")
    for name in (ZIP, f"{ZIP}.sha256", "model_info.json"):
        assert Path("first", name).read_bytes() == Path("second", name).read_bytes()


def test_model_info_gathers_entries_and_guesses_no_address(run):
    run("pack mine -o out --url file:///releases/"), run("pack acdc -o out"), run("pack mine -o out")
    index, content = json.loads(Path("out/model_info.json").read_text()), Path(f"out/{ZIP}").read_bytes()
    assert index[ZIP[:-4]] == {"checksum": hashlib.sha1(content).hexdigest(), "source": f"file:///releases/{ZIP}"}
    assert [entry["source"] for name, entry in index.items() if "acdc" in name] == [""]
    assert Path(f"out/{ZIP}.sha256").read_text().split() == [hashlib.sha256(content).hexdigest(), ZIP]


def test_a_version_changes_its_content_only_when_asked(run):
    run("pack mine -o out")
    first = {path: path.read_bytes() for path in Path("out").iterdir()}
    change_metadata(description="Another")
    assert "--overwrite" in run("pack mine -o out").output
    assert all(path.read_bytes() == content for path, content in first.items())
    assert run("pack mine -o out --overwrite").exit_code == 0
    assert all(path.read_bytes() != content for path, content in first.items())


@pytest.mark.parametrize(
    ("damage", "line", "message"),
    [
        (None, "nothing -o out", "No model 'nothing'.*acdc"),
        (None, "mine/docs -o out", "metadata.json is missing"),
        (None, "mine --name a/b -o out", "cannot name a bundle"),
        (None, "mine -o mine", "holds the files to pack"),
        (lambda: change_metadata(version="1/2"), "mine -o out", "needs a version"),
        (lambda: change_metadata(format_version=2), "mine -o out", "format_version 2"),
        (lambda: Path("mine/train.json").write_text("{"), "mine -o out", "train.json"),
        (lambda: os.truncate("mine" / WEIGHTS, 5000), "mine -o out", "model.pt"),
        (lambda: ("mine" / WEIGHTS).unlink(), "mine -o out", "not a trained model"),
        (lambda: Path("model_info.json").write_text("[]"), "mine -o .", "model_info.json"),
    ],
)
def test_pack_names_each_mistake_and_writes_nothing(run, damage, line, message):
    if damage:
        damage()
    result = run(f"pack {line}")
    assert result.exit_code == 1 and re.search(message, result.output)
    assert not list(Path().rglob("*.zip*"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: change_metadata(kind="segmentation"), "mine is a segmentation model, and cannot register"),
        (lambda: ("mine" / WEIGHTS).unlink(), "mine is not a trained model. Train it from .*train.json"),
    ],
)
def test_register_refuses_a_model_that_cannot_register(run, tmp_path, change, message):
    change()
    save_shifted_pair(tmp_path)
    result = run("register fixed.nii.gz moving.nii.gz -o out --model mine")
    assert result.exit_code == 1 and re.search(message, result.output)
    assert not Path("out").exists()


@pytest.mark.parametrize("name", sorted({*BUNDLES} - {*REGISTERING}))
def test_shipped_recipes_and_segmenters_are_refused(name):
    with pytest.raises(ValueError, match=f"{name} is (a segmentation|not a trained) model"):
        load_model(name)
