"""A training run's output folder: a bundle of its own, plus the checkpoint from which the run resumes."""

import json
import logging
import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from ignite.engine import Engine, Events
from monai.engines import Evaluator
from torch import nn

from adawarp_monai.io.atomic import check_output, staged_file
from adawarp_monai.training.curves import Curves
from adawarp_monai.training.distributed import OVERLAY, for_one_process, from_first, gather, is_first, process_count
from adawarp_monai.training.weights import WEIGHTS, packaged_bundles
from adawarp_monai.training.workflow import CONFIG_OF, bundle_root, flag, running_workflow

logger = logging.getLogger(__name__)

_CHECKPOINT = Path("checkpoints/last.pt")
_FREE_TO_CHANGE = ("_meta_", "overwrite", "output_dir", "device", "num_workers", "tensorboard", "cache_dir")
_MODEL_KEYS = ("network_def", "preprocessing")


class RunFolder:
    """A trainer's handler: validates, reports progress, keeps the best and last weights, and resumes a killed run.

    Among several processes, only the first reads and writes the folder.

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
        self.source, self.config = workflow.config_root_path, run_config()
        shipped = (Path(bundle_root()), *packaged_bundles().values())
        if not (self.folder / _CHECKPOINT.parent).is_dir() and any(
            self.folder.resolve() == p.resolve() for p in shipped
        ):
            raise ValueError(f"output_dir {self.folder} is a bundle, whose weights training never replaces.")

    def attach(self, trainer: Engine) -> None:
        if min(trainer.state.max_epochs or 0, self.validate_every) < 1:
            raise ValueError("epochs and validate_every must be at least 1.")
        self.state["trainer"], self.curves = trainer, Curves(self.folder, "training", trainer)
        checkpoint = from_first(lambda: self._claim_folder(trainer))
        self.resumed = checkpoint is not None
        if checkpoint:
            for name, part in self.state.items():
                part.load_state_dict(checkpoint[name])
            self.best, self.seconds = checkpoint["best"], checkpoint["seconds"]
            logger.info("Resuming after epoch %d", checkpoint["epoch"])
        trainer.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._note_loss)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._finish_epoch)

    def _claim_folder(self, trainer: Engine) -> dict[str, Any] | None:
        """The checkpoint to resume from, which may be empty. None starts a new run, and raises if that loses one."""
        checkpoint = self._unfinished_run(trainer)
        if checkpoint is None:
            earlier = [str(WEIGHTS), str(_CHECKPOINT), *CONFIG_OF.values(), OVERLAY, "metadata.json", "logging.conf"]
            check_output(self.folder, earlier, self.overwrite)
        else:
            self._write_configs()
        return checkpoint

    def _unfinished_run(self, trainer: Engine) -> dict[str, Any] | None:
        """The checkpoint of an unfinished run of these very settings, if the folder holds one."""
        saved, path = self.folder / CONFIG_OF["training"], self.folder / _CHECKPOINT
        settings = json.loads(saved.read_text(encoding="utf-8")) if saved.is_file() else {}
        if not same_recipe(settings, self.config):
            return None
        checkpoint = torch.load(path, map_location="cpu", weights_only=True) if path.is_file() else {}
        if checkpoint and checkpoint["epoch"] >= trainer.state.max_epochs:
            return None
        insist = checkpoint.get("processes", 1) != process_count() or not self.overwrite
        return checkpoint if same_batch(settings, self.config, bool(checkpoint) and insist) else None

    def _start_epoch(self) -> None:
        self.started, self.losses = time.perf_counter(), list[float]()

    def _note_loss(self, trainer: Any) -> None:
        self.losses.append(float(trainer.state.output["loss"].detach()))

    def _finish_epoch(self, trainer: Any) -> None:
        epoch, epochs, figures = trainer.state.epoch, trainer.state.max_epochs, {}
        loss = mean_loss(self.losses)
        if epoch in (1, epochs) or epoch % self.validate_every == 0:  # the first, so that the folder always has a model
            figures = self._validate(epoch)
        self.seconds += time.perf_counter() - self.started
        self.curves.add(loss, figures)
        checkpoint = {name: part.state_dict() for name, part in self.state.items()} | {"processes": process_count()}
        self._save(_CHECKPOINT, checkpoint | {"epoch": epoch, "best": self.best, "seconds": self.seconds})
        spent, left = (timedelta(seconds=round(self.seconds / epoch * count)) for count in (epoch, epochs - epoch))
        scores = ", ".join(f"{name} {value:.4f}" for name, value in figures.items())
        scores = scores and f"  validation {scores}"
        logger.info("Epoch %d/%d  loss %.4f  %s spent, %s left%s", epoch, epochs, loss, spent, left, scores)

    def _validate(self, epoch: int) -> dict[str, float]:
        self.evaluator.run(epoch)
        figures = {name: float(value) for name, value in self.evaluator.state.metrics.items()}
        if not self.resumed and is_first():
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
        for name in ("logging.conf", OVERLAY):
            if (self.source / name).is_file():
                self._write(name, (self.source / name).read_text(encoding="utf-8").rstrip("\n"))
        if not (self.folder / WEIGHTS).exists():
            self._write_metadata({})

    def _write_metadata(self, figures: Mapping[str, float]) -> None:
        metadata = self.config["_meta_"] | {"trained_on": self.trained_on, "eval_metrics": figures}
        self._write("metadata.json", json.dumps(metadata, indent=4))

    def _write(self, name: str, text: str) -> None:
        if is_first():
            with staged_file(self.folder / name) as path:
                path.write_text(text + "\n", encoding="utf-8")

    def _save(self, name: Path, content: Mapping[str, Any]) -> None:
        if is_first():
            with staged_file(self.folder / name) as path:
                torch.save(content, path)


def mean_loss(losses: list[float]) -> float:
    """Over every process's steps."""
    return fmean(gather(fmean(losses)))


def run_config() -> dict[str, Any]:
    """The running config, as one process would take the same steps: with no overlay, and with the whole batch."""
    parser = running_workflow().parser
    config = json.loads(json.dumps(for_one_process(parser.config)))
    if process_count() > 1:
        config["batch_size"] = parser.get_parsed_content("batch_size") * process_count()
    return config


def lasting_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a resumed run must share with the one that it continues."""
    return {key: value for key, value in config.items() if key not in _FREE_TO_CHANGE}


def same_recipe(saved: Mapping[str, Any], config: Mapping[str, Any]) -> bool:
    """Whether two results of `run_config` have the same lasting settings, their batch aside."""
    return lasting_settings({**saved, "batch_size": None}) == lasting_settings({**config, "batch_size": None})


def same_batch(saved: Mapping[str, Any], config: Mapping[str, Any], insist: bool) -> bool:
    """Another number of processes changes the batch unnoticed, and must not cost a run that can still be resumed."""
    before, now = saved.get("batch_size"), config.get("batch_size")
    if before != now and insist:
        raise ValueError(
            f"{config['output_dir']} holds an unfinished run with a whole batch of {before}, and this one's is {now}. "
            f"To resume, make --batch_size times the number of processes {before}. To start anew, change --output_dir."
        )
    return before == now


def _resolved(config: Any) -> Any:
    """`config` with its references replaced by what they name, so that it stands alone in another file."""
    if isinstance(config, dict):
        return {key: _resolved(value) for key, value in config.items()}
    if isinstance(config, list):
        return [_resolved(value) for value in config]
    return _resolved(running_workflow().parser[config[1:]]) if isinstance(config, str) and config[:1] == "@" else config
