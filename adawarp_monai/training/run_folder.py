"""A training run's output folder: a bundle of its own, plus the checkpoint from which the run resumes."""

import json
import logging
import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events
from monai.engines import Evaluator
from torch import nn

from adawarp_monai.io.atomic import check_output, staged_file
from adawarp_monai.training.weights import WEIGHTS, packaged_bundles
from adawarp_monai.training.workflow import CONFIG_OF, bundle_root, flag, running_workflow

logger = logging.getLogger(__name__)

_CHECKPOINT = Path("checkpoints/last.pt")
_FREE_TO_CHANGE = ("_meta_", "overwrite", "output_dir", "device", "num_workers")
_MODEL_KEYS = ("network_def", "preprocessing")


class RunFolder:
    """A trainer's handler: validates, reports progress, keeps the best and last weights, and resumes a killed run.

    Args:
        output_dir: may exist. An earlier result in it is replaced only with `overwrite`, after the first epoch.
        overwrite: see `output_dir`.
        network: whose bare weights become `models/model.pt`.
        state: all else that must be saved to resume, by name.
        evaluator: its key metric chooses the best weights.
        validate_every: in epochs. The first and last are always validated.
        trained_on: the data's name, for `metadata.json`.
    """

    def __init__(
        self,
        output_dir: str,
        overwrite: Any,
        network: nn.Module,
        state: Mapping[str, Any],
        evaluator: Evaluator,
        validate_every: int,
        trained_on: str,
    ) -> None:
        self.folder, self.network, self.state = Path(str(output_dir)), network, {"network": network, **state}
        self.evaluator, self.validate_every, self.trained_on = evaluator, validate_every, trained_on
        self.overwrite, self.best, self.seconds = flag(overwrite), -float("inf"), 0.0
        workflow = running_workflow()
        self.source, self.config = workflow.config_root_path, json.loads(json.dumps(workflow.parser.config))
        shipped = (Path(bundle_root()), *packaged_bundles().values())
        if not (self.folder / _CHECKPOINT.parent).is_dir() and any(
            self.folder.resolve() == p.resolve() for p in shipped
        ):
            raise ValueError(f"output_dir {self.folder} is a bundle, whose weights training never replaces.")

    def attach(self, trainer: Engine) -> None:
        if min(trainer.state.max_epochs or 0, self.validate_every) < 1:
            raise ValueError("epochs and validate_every must be at least 1.")
        self.state["trainer"] = trainer
        self.resumed = self._resume(trainer)
        if not self.resumed:
            earlier = [str(WEIGHTS), str(_CHECKPOINT), *CONFIG_OF.values(), "metadata.json", "logging.conf"]
            check_output(self.folder, earlier, self.overwrite)
        trainer.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._note_loss)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._finish_epoch)

    def _resume(self, trainer: Engine) -> bool:
        """Whether the folder holds an unfinished run of these very settings."""
        saved = self.folder / CONFIG_OF["training"]
        if not saved.is_file() or lasting_settings(json.loads(saved.read_text(encoding="utf-8"))) != lasting_settings(
            self.config
        ):
            return False
        if (self.folder / _CHECKPOINT).is_file():
            checkpoint = torch.load(self.folder / _CHECKPOINT, map_location="cpu", weights_only=True)
            if checkpoint["epoch"] >= trainer.state.max_epochs:
                return False
            for name, part in self.state.items():
                part.load_state_dict(checkpoint[name])
            self.best, self.seconds = checkpoint["best"], checkpoint["seconds"]
            logger.info("Resuming after epoch %d", checkpoint["epoch"])
        self._write_configs()
        return True

    def _start_epoch(self) -> None:
        self.started, self.losses = time.perf_counter(), list[float]()

    def _note_loss(self, trainer: Any) -> None:
        self.losses.append(float(trainer.state.output["loss"].detach()))

    def _finish_epoch(self, trainer: Any) -> None:
        epoch, epochs, figures = trainer.state.epoch, trainer.state.max_epochs, ""
        if epoch in (1, epochs) or epoch % self.validate_every == 0:  # the first, so that the folder always has a model
            figures = "  validation " + ", ".join(
                f"{name} {value:.4f}" for name, value in self._validate(epoch).items()
            )
        self.seconds += time.perf_counter() - self.started
        checkpoint = {name: part.state_dict() for name, part in self.state.items()}
        self._save(_CHECKPOINT, checkpoint | {"epoch": epoch, "best": self.best, "seconds": self.seconds})
        spent, left = (timedelta(seconds=round(self.seconds / epoch * count)) for count in (epoch, epochs - epoch))
        loss = sum(self.losses) / len(self.losses)
        logger.info("Epoch %d/%d  loss %.4f  %s spent, %s left%s", epoch, epochs, loss, spent, left, figures)

    def _validate(self, epoch: int) -> dict[str, float]:
        self.evaluator.run(epoch)
        figures = {name: float(value) for name, value in self.evaluator.state.metrics.items()}
        if not self.resumed:
            for earlier in (WEIGHTS, _CHECKPOINT):
                (self.folder / earlier).unlink(missing_ok=True)
            self._write_configs()
            self.resumed = True
        if figures[self.evaluator.state.key_metric_name] > self.best:
            self.best = figures[self.evaluator.state.key_metric_name]
            self._save(WEIGHTS, {name: weight.cpu() for name, weight in self.network.state_dict().items()})
            self._write_metadata({f"validation_{name}": value for name, value in figures.items()})
        return figures

    def _write_configs(self) -> None:
        training = {key: value for key, value in self.config.items() if key != "_meta_"} | {"overwrite": False}
        (self.folder / _CHECKPOINT.parent).mkdir(parents=True, exist_ok=True)
        self._write(CONFIG_OF["training"], json.dumps(training, indent=4))  # first: it marks the run as resumable
        model = {key: _resolved(self.config[key]) for key in _MODEL_KEYS}
        for name in (CONFIG_OF["evaluation"], CONFIG_OF["inference"]):
            self._write(
                name, json.dumps(json.loads((self.source / name).read_text(encoding="utf-8")) | model, indent=4)
            )
        self._write("logging.conf", (self.source / "logging.conf").read_text(encoding="utf-8"))
        if not (self.folder / WEIGHTS).exists():
            self._write_metadata({})

    def _write_metadata(self, figures: Mapping[str, float]) -> None:
        metadata = self.config["_meta_"] | {"trained_on": self.trained_on, "eval_metrics": figures}
        self._write("metadata.json", json.dumps(metadata, indent=4))

    def _write(self, name: str, text: str) -> None:
        with staged_file(self.folder / name) as path:
            path.write_text(text + "\n", encoding="utf-8")

    def _save(self, name: Path, content: Mapping[str, Any]) -> None:
        with staged_file(self.folder / name) as path:
            torch.save(content, path)


def lasting_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a resumed run must share with the one that it continues."""
    return {key: value for key, value in config.items() if key not in _FREE_TO_CHANGE}


def _resolved(config: Any) -> Any:
    """`config` with its references replaced by what they name, so that it stands alone in another file."""
    if isinstance(config, dict):
        return {key: _resolved(value) for key, value in config.items()}
    if isinstance(config, list):
        return [_resolved(value) for value in config]
    return _resolved(running_workflow().parser[config[1:]]) if isinstance(config, str) and config[:1] == "@" else config
