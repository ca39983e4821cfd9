"""What one training step of `AdaSwin` computes."""

from collections.abc import Mapping
from typing import Any

import torch
from monai.losses import DiceCELoss
from torch import Tensor, nn

from adawarp_monai.networks.inference import Precision, autocast
from adawarp_monai.networks.nets.adaswin import AdaSwin
from adawarp_monai.ops.tensors import channels_last
from adawarp_monai.training.optimizer import ConvMuon


def prepare_view(batch: Mapping[str, Tensor], device: torch.device, *_: Any, **__: Any) -> tuple:
    """The trainer's `prepare_batch`."""
    return batch["image"].to(device), batch["label"].to(device), (batch["key"].tolist(),), {}


class KeptFeatures(nn.Module):
    """Runs `network`, but a frozen encoder only once for each key, until `gigabytes` of main memory are full."""

    def __init__(self, network: AdaSwin, precision: Precision = "auto", gigabytes: float = 4) -> None:
        super().__init__()
        self.network, self.precision, self.room = network, precision, gigabytes * 1e9
        self.kept: dict[int, list[Tensor]] = {}

    def forward(self, images: Tensor, keys: list[int]) -> Tensor:
        with autocast(images.device, self.precision):
            if any(True for _ in self.network.encoder.parameters()):
                return self.network(images)
            features = [self._features(image, key) for image, key in zip(images.split(1), keys, strict=True)]
            stages = [torch.cat(stage).to(images.device) for stage in zip(*features, strict=True)]
            return self.network.decode(stages, images)

    def _features(self, image: Tensor, key: int) -> list[Tensor]:
        """One image at a time: a batch's other members could change the rounding, and with it a resumed run."""
        if key in self.kept:
            return self.kept[key]
        dtype = torch.bfloat16 if torch.is_autocast_enabled(image.device.type) else torch.float32
        features = [channels_last(stage.to("cpu", dtype)) for stage in self.network.encode(image)]
        self.room -= sum(stage.nbytes for stage in features)
        if self.room >= 0:
            self.kept[key] = features
        return features


class LesionLoss(DiceCELoss):
    """Dice and binary cross-entropy on logits. It stops a run that has diverged."""

    def __init__(self) -> None:
        super().__init__(sigmoid=True)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not (loss := super().forward(input, target)).isfinite():
            raise FloatingPointError(f"The training loss is {float(loss.detach())}. Try a lower learning_rate.")
        return loss


def head_and_encoder_optimizer(network: AdaSwin, lr: float, encoder_lr: float, weight_decay: float) -> ConvMuon:
    """Muon for the head, and a far gentler AdamW for whatever of the encoder is fine-tuned."""
    head = [weight for name, weight in network.named_parameters() if not name.startswith("encoder.")]
    optimizer = ConvMuon(head, lr, weight_decay)
    if encoder := list(network.encoder.parameters()):
        optimizer.add_param_group({"params": encoder, "lr": encoder_lr})
    return optimizer
