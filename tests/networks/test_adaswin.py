import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from adawarp_monai import AdaSwin
from adawarp_monai.networks.nets.swin import SWIN_TINY, SwinEncoder


@pytest.mark.parametrize("decoder", ["adawarp", "upsample", "unet"])
@pytest.mark.parametrize("shape", [(1, 1), (45, 70)])
def test_any_size_gives_logits_and_every_weight_a_gradient(tiny_swin, decoder, shape):
    network, image = AdaSwin(decoder, 2, encoder=tiny_swin), torch.rand(2, 3, *shape, requires_grad=True)
    logits = network(image)
    assert logits.shape == (2, 2, *shape)
    logits.square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in (image, *network.parameters()))


def test_only_adawarp_follows_an_edge_within_a_cell(tiny_swin):
    image = torch.full((1, 3, 64, 64), 0.8)
    image[..., 30:] = 0.2
    with torch.no_grad():
        adaptive, plain = (
            AdaSwin(decoder, 8, encoder=tiny_swin).eval()(image).diff().abs().mean((0, 1, 2))
            for decoder in ("adawarp", "upsample")
        )
    assert adaptive.argmax() == 29
    assert adaptive[29] > 2 * adaptive[27]
    assert plain[29].item() == pytest.approx(plain[27].item(), rel=1e-3)


def test_the_encoder_gives_the_pretrained_classifiers_features():
    from transformers import SwinModel

    image, encoder = torch.rand(1, 3, 224, 224), SwinEncoder().train()
    mean, spread = (torch.tensor(values).view(3, 1, 1) for values in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    with torch.no_grad():
        states = SwinModel.from_pretrained(SWIN_TINY)(
            (image - mean) / spread, output_hidden_states=True, output_hidden_states_before_downsampling=True
        ).reshaped_hidden_states
    expected = torch.nn.functional.layer_norm(states[3].movedim(1, -1), [384]).movedim(-1, 1)
    torch.testing.assert_close(encoder(image)[2], expected, atol=1e-3, rtol=1e-3)
    assert not encoder.state_dict()


def test_fine_tuning_starts_from_a_head_alone_but_not_from_half_an_encoder(tiny_swin):
    frozen, tuned = (AdaSwin(encoder=tiny_swin, fine_tune_stages=stages).eval() for stages in (0, 2))
    tuned.load_state_dict(frozen.state_dict())
    image = torch.rand(1, 3, 64, 64)
    torch.testing.assert_close(tuned(image), frozen(image))
    with pytest.raises(RuntimeError, match="Unexpected"):
        frozen.load_state_dict(tuned.state_dict())
    with pytest.raises(RuntimeError, match="Missing"):
        tuned.load_state_dict(AdaSwin(encoder=tiny_swin, fine_tune_stages=1).state_dict())


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r"adawarp-monai\[skin\]"):
        AdaSwin()


def test_a_missing_download_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(OSError, match=f"Cannot load the Swin encoder {SWIN_TINY}.*hf download"):
        AdaSwin()


def test_an_incomplete_encoder_is_refused(tiny_swin, tmp_path):
    (tmp_path / "config.json").write_bytes((tiny_swin / "config.json").read_bytes())
    weights = load_file(tiny_swin / "model.safetensors")
    save_file(
        {name: value for name, value in weights.items() if "layers.2" not in name}, tmp_path / "model.safetensors"
    )
    with pytest.raises(ValueError, match="not a whole Swin encoder"):
        AdaSwin(encoder=tmp_path)
