"""A pretrained Swin encoder, loaded by name. What is frozen stays out of `parameters()` and `state_dict()`."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn

SWIN_TINY = "microsoft/swin-tiny-patch4-window7-224"
_STAGES = 4


class SwinEncoder(nn.Module):
    """RGB in [0, 1] to the features of the last `stages` stages, finest first. They lie 4, 8, 16 and 32 pixels apart.

    Args:
        name: on the Hugging Face Hub, or a folder that holds `config.json` and `model.safetensors`.
        stages: how many to return.
        fine_tune_stages: how many of the last stages train.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, name: str = SWIN_TINY, stages: int = _STAGES, fine_tune_stages: int = 0) -> None:
        super().__init__()
        if type(fine_tune_stages) is not int or not 0 <= fine_tune_stages <= _STAGES:
            raise ValueError(f"fine_tune_stages must be a whole number from 0 to {_STAGES}, got {fine_tune_stages!r}.")
        self.backbone = _load_backbone(str(name), stages)
        self.channels: list[int] = self.backbone.channels
        swin = getattr(self.backbone, "swin", self.backbone)  # transformers 5 added a level
        tuned = set(swin.encoder.layers[_STAGES - fine_tune_stages :].modules())
        for module in set(self.backbone.modules()) - tuned:
            _freeze(module)
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), persistent=False)  # ImageNet's
        self.register_buffer("spread", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1), persistent=False)
        self.register_load_state_dict_pre_hook(_keep_pretrained_weights)

    def forward(self, image: Tensor) -> list[Tensor]:
        return list(self.backbone((image - self.mean) / self.spread).feature_maps)

    def train(self, mode: bool = True) -> Self:
        """Never drops paths, so that an image's features do not depend on chance."""
        return super().train(False)


def _freeze(module: nn.Module) -> None:
    tensors = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    for name, tensor in tensors:
        delattr(module, name)
        module.register_buffer(name, tensor.detach(), persistent=False)


def _keep_pretrained_weights(encoder: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """So that fine-tuning can start from a head alone. A file with only some of the encoder is still refused."""
    if not any(key.startswith(prefix) for key in state):
        state.update(encoder.state_dict(prefix=prefix))


def _load_backbone(name: str, stages: int) -> Any:
    try:
        from transformers import SwinBackbone
    except ImportError as error:
        raise ImportError(
            f"Ada-Swin needs transformers, from the extra `skin`: pip install 'adawarp-monai[skin]' ({error})."
        ) from None
    try:
        with _quiet():
            loaded: Any = SwinBackbone.from_pretrained(
                name,
                out_indices=list(range(_STAGES - stages + 1, _STAGES + 1)),
                use_safetensors=True,
                output_loading_info=True,
            )
    except Exception as error:  # the Hub, its HTTP client and safetensors each have their own types
        raise OSError(
            f"Cannot load the Swin encoder {name}, which is downloaded from Hugging Face on first use. Connect once, "
            f"or run `hf download {SWIN_TINY} --local-dir FOLDER` elsewhere and give that folder as `encoder`. "
            f"The cause: {error}"
        ) from None
    backbone, report = loaded
    # A classifier's checkpoint lacks the norms on the backbone's outputs, which start as plain standardisation.
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("hidden_states_norms")):
        raise ValueError(f"{name} is not a whole Swin encoder: it lacks {missing[0]}.")
    return backbone


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Hides transformers' table of the expected missing weights."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
