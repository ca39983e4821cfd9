"""The step before registration training that trains the segmenter, whose frozen features the network then reads."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events
from torch import Tensor, nn

from adawarp_monai.io.atomic import staged_file
from adawarp_monai.networks.inference import Precision, autocast
from adawarp_monai.ops.sampling import shrink
from adawarp_monai.training.curves import Curves
from adawarp_monai.training.distributed import from_first, is_first, process_count
from adawarp_monai.training.objective import segmentation_error
from adawarp_monai.training.run_folder import lasting_settings, mean_loss, run_config, same_batch, same_recipe
from adawarp_monai.training.weights import load_weights

logger = logging.getLogger(__name__)


class EachImage(nn.Module):
    """Thaws a segmenter, and runs it on both images of each pair."""

    def __init__(self, network: nn.Module, precision: Precision = "auto") -> None:
        super().__init__()
        self.network, self.precision = network.requires_grad_(), precision

    def forward(self, pairs: Tensor) -> Tensor:
        with autocast(pairs.device, self.precision):
            return self.network(torch.cat(pairs.split(1, dim=1)))


class SegmenterLoss(nn.Module):
    """Dice and cross-entropy against each label's share of the logits' voxels."""

    def forward(self, logits: Tensor, sample: Mapping[str, Tensor]) -> Tensor:
        if not sample["labelled"].all():
            raise ValueError("Training the segmenter needs a label map for every subject.")
        masks = shrink(torch.cat(sample["mask"].unbind(1)), logits.shape[2:])
        if masks.min() < -0.01:  # the signs under which `coded_masks` lets many labels share a channel
            raise ValueError(
                f"The label maps hold values above {masks.shape[1]}, which the segmenter cannot learn. Renumber them "
                "from 1, or keep the shipped segmenter with --segmenter_weights abdomen."
            )
        return segmentation_error(logits, masks[:, : logits.shape[1] - 1]).mean()


def prepare_segmenter(
    network: nn.Module, weights: str | None, trainer: Any, state: Mapping[str, Any], output_dir: str
) -> None:
    """Takes the segmenter from the bundle or run `weights`, or else trains it. Either way it ends frozen."""
    if weights is None:
        _train(trainer, network, state, output_dir)
    else:
        load_weights(network, weights, prefix="features.network.")
    network.requires_grad_(False).eval().zero_grad()


def _train(trainer: Any, network: nn.Module, state: Mapping[str, Any], output_dir: str) -> None:
    """From where an earlier run of these settings stopped."""
    path, parts = Path(str(output_dir)) / "checkpoints/segmenter.pt", {"network": network, "trainer": trainer, **state}
    config, epochs, curves = run_config(), trainer.state.max_epochs, Curves(path.parents[1], "segmenter", trainer)
    if saved := from_first(lambda: _checkpoint(path, config, epochs)):
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    origin, losses = {"settings": json.dumps(lasting_settings(config)), "processes": process_count()}, list[float]()

    def finish_epoch(engine: Engine) -> None:
        loss = mean_loss(losses)
        curves.add(loss, {})
        if is_first():
            with staged_file(path) as staged:
                torch.save({name: part.state_dict() for name, part in parts.items()} | origin, staged)
        logger.info("Segmenter epoch %d/%d  loss %.4f", engine.state.epoch, epochs, loss)
        losses.clear()

    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: losses.append(trainer.state.output["loss"].item()))
    trainer.add_event_handler(Events.EPOCH_COMPLETED, finish_epoch)
    if trainer.state.epoch < epochs:
        trainer.run()


def _checkpoint(path: Path, config: Mapping[str, Any], epochs: int) -> dict[str, Any] | None:
    if not path.is_file():
        return None
    saved = torch.load(path, map_location="cpu", weights_only=True)
    settings, progress = json.loads(saved["settings"]), saved["trainer"]
    insist = saved.get("processes", 1) != process_count() and progress["iteration"] < epochs * progress["epoch_length"]
    return saved if same_recipe(settings, config) and same_batch(settings, config, insist) else None
