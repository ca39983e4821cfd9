"""A run's curves, for TensorBoard."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ignite.engine import Events

from adawarp_monai.training.distributed import is_first
from adawarp_monai.training.workflow import wants_tensorboard


class Curves:
    """One trainer's figures by epoch, in `output_dir/tensorboard/name`, if the running config asks for them."""

    def __init__(self, output_dir: Path, name: str, trainer: Any) -> None:
        self.folder, self.trainer, self.wanted = output_dir / "tensorboard" / name, trainer, wants_tensorboard()
        self.writer: Any = None

    def add(self, loss: float, validation: Mapping[str, float]) -> None:
        """Call it before the epoch's checkpoint is saved, so that a kill leaves no gap."""
        epoch = self.trainer.state.epoch
        if not is_first():
            return
        if epoch == 1:  # any that exist belong to the run that this one replaces
            for earlier in self.folder.glob("events.out.tfevents.*"):
                earlier.unlink()
        if not self.wanted:
            return
        if self.writer is None:
            from torch.utils.tensorboard import SummaryWriter

            self.writer = SummaryWriter(str(self.folder), purge_step=epoch)  # hides an epoch that is being repeated
            self.trainer.add_event_handler(Events.COMPLETED, lambda: self.writer.close())
        figures = {"loss": loss, "learning_rate": self.trainer.optimizer.param_groups[0]["lr"]}
        for name, value in (figures | {f"validation/{name}": value for name, value in validation.items()}).items():
            self.writer.add_scalar(name, value, epoch)
        self.writer.flush()
