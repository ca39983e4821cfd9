"""What a run on a user's data records about that data, and whether it has succeeded."""

import copy
import json
import logging

from ignite.engine import Engine, Events

from adawarp_monai.io.atomic import staged_file
from adawarp_monai.io.tables import write_rows
from adawarp_monai.training.distributed import gather, is_first
from adawarp_monai.training.run_folder import RunFolder
from adawarp_monai.training.weights import WEIGHTS
from adawarp_monai.workflows.own_data.data import OwnData
from adawarp_monai.workflows.own_data.held_out import HeldOutEvaluator

logger = logging.getLogger(__name__)

_REJECTED = "checkpoints/rejected.pt"
_LEAST_GAIN = 0.005  # interpolation alone can move a score by less


class Outcome:
    """A trainer's handler, listed after `run`. A run that does not beat doing nothing raises, and leaves no model."""

    def __init__(self, data: OwnData, run: RunFolder, evaluator: HeldOutEvaluator, initial_weights: str | None) -> None:
        self.data, self.run, self.evaluator, self.base = data, run, evaluator, initial_weights
        self.first_weights = copy.deepcopy(run.network.state_dict())  # before a resumed run loads its own

    def attach(self, trainer: Engine) -> None:
        if is_first():  # once the run has replaced any earlier one
            trainer.add_event_handler(Events.EPOCH_COMPLETED(once=trainer.state.epoch + 1), self._record)
        trainer.add_event_handler(Events.COMPLETED, self._judge)

    def _record(self) -> None:
        split, folder = self.data.split, self.run.folder
        scans = [(side, e.subject, e.image, e.label or "") for side, entries in split.sides.items() for e in entries]
        pairs = [(a.image, b.image, a.label or "", b.label or "") for a, b in split.validation]
        (folder / _REJECTED).unlink(missing_ok=True)
        with staged_file(folder / "data_split.csv") as path:
            write_rows(path, [("side", "subject", "image", "labels"), *scans])
        with staged_file(folder / "held_out_pairs.csv") as path:
            write_rows(path, [("fixed", "moving", "fixed_labels", "moving_labels"), *pairs])
        with staged_file(folder / "data_summary.txt") as path:
            skipped = "".join(f"Skipped     {fault}\n" for fault in self.data.skipped)
            path.write_text(f"{self.data.summary}\n{skipped}", encoding="utf-8")

    def _judge(self) -> None:
        best, measure = self.run.best, self.evaluator.measure
        still = self.evaluator.state.metrics[f"initial_{measure}"]
        scores = f"held-out score ({measure}, less folds) is {best:.4f}, against {still:.4f} with no deformation"
        if not best > still + _LEAST_GAIN:
            self._fail(f"Training failed: it does not beat doing nothing. Its best {scores}.")
        logger.info("The best %s. Use the model with --model %s", scores, self.run.folder)
        if self.base is not None:
            self.run.network.load_state_dict(self.first_weights)
            self.evaluator.run()
            if (start := self.evaluator.state.metrics["score"]) < best:
                logger.info("Before fine-tuning, %s scored %.4f.", self.base, start)
            else:
                logger.warning("Warning: fine-tuning has not helped. %s scores %.4f; prefer it.", self.base, start)

    def _fail(self, reason: str) -> None:
        folder = self.run.folder
        if is_first():
            if (folder / WEIGHTS).is_file():
                (folder / WEIGHTS).replace(folder / _REJECTED)
            metadata = json.loads((folder / "metadata.json").read_bytes()) | {"failure": reason}
            with staged_file(folder / "metadata.json") as path:
                path.write_text(json.dumps(metadata, indent=4) + "\n", encoding="utf-8")
        gather(None)  # torchrun kills every process once one has failed
        raise ValueError(f"{reason} {folder} holds no model. Check the pairs, or train for more epochs.")
