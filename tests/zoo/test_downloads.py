"""Packed bundles in the hands of MONAI's own code. Nothing here leaves this machine."""

import functools
import json
import re
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import monai.bundle
import pytest
import torch
from transformers import SwinConfig, SwinModel

import adawarp_monai as ada
from adawarp_monai.datasets.skin import generated_lesion
from adawarp_monai.training.weights import WEIGHTS
from adawarp_monai.zoo.catalogue import config_folder
from adawarp_monai.zoo.packing import pack
from tests.zoo.bundles import BUNDLES, REGISTERING, TRAINED, generated_case, read_config, save_pair, short_training

pytestmark = pytest.mark.filterwarnings(
    "ignore:No hash value provided", "ignore:.* has no weights", "ignore:parsing config_file"
)


def download(url, name, folder):
    monai.bundle.download(name=f"adawarp_{name}", url=url, bundle_dir=folder, progress=False)
    return folder / f"adawarp_{name}"


def load(root, **options):
    assert (root / WEIGHTS).is_file()  # or MONAI would look for it on the internet
    return monai.bundle.load(root.name, bundle_dir=root.parent, device="cpu", **options)


def assert_holds_weights(network, root):
    weights = torch.load(root / WEIGHTS, weights_only=True)
    torch.testing.assert_close(dict(network.state_dict()), dict(weights), rtol=0, atol=0)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A loopback server of every bundle's zip, and their folder."""
    folder = tmp_path_factory.mktemp("release")
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {name: pack(name, folder, url=f"http://127.0.0.1:{server.server_port}") for name in BUNDLES}
        server.shutdown()


@pytest.fixture(scope="module")
def downloaded(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("downloads")
    return {name: download(path.as_uri(), name, folder) for name, path in release.items()}


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    """Overrides for each bundle. A head that ships without its encoder gets an untrained one of the same widths."""
    folder = tmp_path_factory.mktemp("encoder")
    SwinModel(SwinConfig(depths=[1] * 4)).save_pretrained(folder)
    networks = {name: read_config(root, "inference.json")["network_def"] for name, root in BUNDLES.items()}
    return {name: {"network_def#encoder": str(folder)} if "encoder" in networks[name] else {} for name in BUNDLES}


@pytest.mark.parametrize("name", TRAINED)
def test_the_entry_in_model_info_leads_to_the_bundle(release, name, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    entry = json.loads((release[name].parent / "model_info.json").read_text())[release[name].stem]
    root = download(entry["source"], name, tmp_path)
    assert monai.apps.check_hash(tmp_path / f"{root.name}.zip", entry["checksum"], "sha1")
    assert (root / WEIGHTS).read_bytes() == (BUNDLES[name] / WEIGHTS).read_bytes()


@pytest.mark.parametrize("workflow_type", ["train", "inference"])
@pytest.mark.parametrize("name", TRAINED)
def test_load_returns_the_shipped_weights(downloaded, offline, name, workflow_type):
    overrides = {key.removeprefix("network_def#"): value for key, value in offline[name].items()}
    assert_holds_weights(load(downloaded[name], workflow_type=workflow_type, net_override=overrides), BUNDLES[name])


@pytest.mark.parametrize("name", BUNDLES)
def test_metadata_is_valid(downloaded, name):
    schema = Path(__file__).with_name("metadata_schema.json")
    assert schema.is_file()  # or MONAI would download its own
    monai.bundle.verify_metadata(meta_file=str(downloaded[name] / "configs/metadata.json"), filepath=schema)
    metadata = read_config(downloaded[name], "metadata.json")
    assert metadata["version"] in metadata["changelog"]


@pytest.mark.parametrize("name", TRAINED)
def test_the_network_takes_and_gives_what_metadata_says(downloaded, offline, name):
    configs = downloaded[name] / "configs"
    monai.bundle.verify_net_in_out(
        "network_def", str(configs / "metadata.json"), str(configs / "inference.json"), device="cpu", **offline[name]
    )


@pytest.mark.parametrize("name", REGISTERING)
def test_inference_and_register_give_the_shipped_models_field(downloaded, name, tmp_path):
    pair = save_pair(generated_case(name), tmp_path)
    expected = ada.register(**pair, model=name, force=True).field.tensor
    config = str(downloaded[name] / "configs/inference.json")
    monai.bundle.run("inference", config_file=config, output_dir=str(tmp_path / "out"), force=True, **pair)
    assert expected.abs().max() > 1
    torch.testing.assert_close(ada.read_field(tmp_path / "out/field.nii.gz").tensor, expected)
    torch.testing.assert_close(ada.register(**pair, model=downloaded[name], force=True).field.tensor, expected)


@pytest.mark.parametrize("name", sorted({*TRAINED} - {*REGISTERING}))
def test_inference_segments_as_the_shipped_model_does(downloaded, offline, name, tmp_path):
    generated_lesion(0)["image"].save(tmp_path / "lesion.png")
    for root in (BUNDLES[name], downloaded[name]):
        options = {"dataset_dir": str(tmp_path), "output_dir": str(tmp_path / root.name)} | offline[name]
        monai.bundle.run("inference", config_file=str(config_folder(root) / "inference.json"), **options)
    shipped, fetched = (next((tmp_path / root.name).glob("*.png")) for root in (BUNDLES[name], downloaded[name]))
    assert shipped.read_bytes() == fetched.read_bytes()


@pytest.mark.parametrize("name", TRAINED)
def test_evaluation_gives_the_shipped_models_scores(downloaded, offline, name, tmp_path):
    first = f"$({read_config(BUNDLES[name], 'evaluate.json')['scored_cases'][1:]})[:1]"
    scores = []
    for root in (BUNDLES[name], downloaded[name]):
        options = {"split": "validation", "scored_cases": first, "output_dir": str(tmp_path / root.name)}
        config = str(config_folder(root) / "evaluate.json")
        monai.bundle.run("evaluation", config_file=config, **options, **offline[name])
        scores.append(json.loads((tmp_path / root.name / "summary.json").read_text()))
    assert scores[1]["dice"] == pytest.approx(scores[0]["dice"])
    assert scores[1]["dice"] != scores[1].get("initial_dice")


def test_the_manuals_download_example_runs(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/models.md").read_text()
    monkeypatch.chdir(tmp_path)
    pack("acdc", "dist")
    exec(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[0], names := {})
    assert_holds_weights(names["network"], BUNDLES["acdc"])


def test_a_download_fine_tunes_into_a_run_that_is_packed_and_downloaded_in_turn(downloaded, tmp_path):
    start, run = downloaded["acdc"], tmp_path / "mine"
    options = short_training(start) | {"initial_weights": str(start), "output_dir": str(run), "device": "cpu"}
    monai.bundle.run("training", config_file=str(start / "configs/train.json"), **options)
    archive = pack(run, tmp_path / "release")
    assert str(tmp_path.parent).encode() not in archive.read_bytes()
    root = download(archive.as_uri(), "mine", tmp_path / "downloads")
    assert {path.name for path in root.iterdir()} == {"LICENSE", "configs", "docs", "models"}
    assert "generated phantoms" in (root / "docs/README.md").read_text()
    assert_holds_weights(load(root), run)
    assert_holds_weights(ada.load_model(root).network, run)
    with pytest.raises(RuntimeError):  # training never replaces a download's weights
        monai.bundle.run("training", config_file=str(root / "configs/train.json"), output_dir=str(root), overwrite=True)
    assert (root / WEIGHTS).read_bytes() == (run / WEIGHTS).read_bytes()
