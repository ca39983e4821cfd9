"""One training run over the processes that `torchrun` started. In a lone process, nothing here changes anything.

`multi_gpu_train.json` adds only components of this module, which is how `for_one_process` knows what to take out.
"""

import contextlib
import io
import logging
import math
import os
import warnings
from collections.abc import Callable, Mapping, Sized
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from ignite.engine import Engine, Events
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DistributedSampler

OVERLAY = "multi_gpu_train.json"

T = TypeVar("T")
_joined = contextlib.ExitStack()


def process_count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def is_first() -> bool:
    """Whether this is the process that logs and writes."""
    return process_count() == 1 or dist.get_rank() == 0


def join(device: str | None) -> None:
    """Meets the other processes, takes this one's GPU if there is any, and silences all but the first."""
    if _launched() == 1:
        return
    gpu = _own_gpu(device)
    if gpu is not None:
        torch.cuda.set_device(gpu)  # from here on, plain "cuda" means this one
    if not dist.is_initialized():
        dist.init_process_group("gloo" if gpu is None else "nccl", device_id=gpu)
        _joined.callback(dist.destroy_process_group)
    _joined.enter_context(warnings.catch_warnings())
    warnings.filterwarnings("ignore", "Grad strides do not match")  # they differ along axes of size 1, in 1x1 kernels
    if not is_first():
        _joined.enter_context(contextlib.redirect_stdout(io.StringIO()))
        _joined.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)


def leave() -> None:
    gather(None)  # waits until the first process has written everything
    _joined.close()


def check_joined() -> None:
    if _launched() > process_count():
        raise ValueError(
            f"{_launched()} processes would each train alone, into one folder. Add {OVERLAY} to --config_file."
        )


def _launched() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def _own_gpu(device: str | None) -> torch.device | None:
    gpus, place = torch.cuda.device_count(), int(os.environ.get("LOCAL_RANK", 0))
    if device not in (None, "cpu", "cuda"):
        raise ValueError(f"Each process takes its own GPU, so device must be cpu, cuda or left out, not {device!r}.")
    if device == "cpu" or (device is None and not torch.cuda.is_available()):
        return None
    if place >= gpus:
        raise ValueError(
            f"This machine has more processes than its {gpus} CUDA GPUs. Start fewer, or use --device cpu."
        )
    return torch.device("cuda", place)


def gather(share: T) -> list[T]:
    """Every process's `share`, once all have called."""
    shares = [share] * process_count()
    if len(shares) > 1:
        dist.all_gather_object(shares, share)
    return shares


def from_first(function: Callable[[], T]) -> T:
    """Calls `function` in the first process alone, and gives its result or its error to all."""
    if process_count() == 1:
        return function()
    outcome: list[Any] = [None, None]
    if is_first():
        try:
            outcome[0] = function()
        except Exception as error:
            outcome[1] = error
    dist.broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


def share_of(samples: Sized) -> DistributedSampler | None:
    """A sampler that deals out the indices in turn, so that a step's batches together are one process's larger batch.

    It fills up the last round from the start, since a process that stopped early would leave the others waiting.
    """
    return DistributedSampler(samples, shuffle=False) if process_count() > 1 else None  # type: ignore[arg-type]


def gather_rows(tables: Mapping[str, Tensor], count: int) -> dict[str, Tensor]:
    """Undoes `share_of`: each table with one row for each of `count` samples, in order. What a process lacks is NaN."""
    own = math.ceil(count / process_count())
    shares = gather(  # MONAI's metrics hold every process's rows already, and others only this one's
        {name: rows.split(own)[dist.get_rank() if len(rows) > own else 0].cpu() for name, rows in tables.items()}
    )
    blanks = {name: torch.full_like(rows, torch.nan) for share in shares for name, rows in share.items()}
    return {
        name: torch.stack([share.get(name, blank) for share in shares], dim=1).flatten(0, 1)[:count]
        for name, blank in blanks.items()
    }


class DataParallel:
    """A trainer's handler: wraps the network in `DistributedDataParallel` for as long as the trainer runs.

    Wrapping any earlier would miss which weights an earlier trainer leaves frozen.
    """

    def attach(self, trainer: Engine) -> None:
        if process_count() > 1:
            trainer.add_event_handler(Events.STARTED, self._wrap)
            trainer.add_event_handler(Events.ITERATION_STARTED, self._vary_dropout)
            trainer.add_event_handler(Events.COMPLETED, self._unwrap)

    def _wrap(self, trainer: Any) -> None:
        plans = gather((trainer.state.max_epochs, trainer.state.epoch_length))
        if len(set(plans)) > 1:
            raise ValueError(
                f"The processes disagree on (epochs, steps): {plans}. Give every machine the same command and data."
            )
        # Which weights get a gradient can depend on the recipe and on the sample.
        trainer.network = DistributedDataParallel(trainer.network, find_unused_parameters=True)
        trainer.network.broadcast_buffers = False  # or a frozen encoder, kept in buffers, would be sent at every step

    def _vary_dropout(self) -> None:
        torch.manual_seed(int(torch.randint(1 << 31, ())) + dist.get_rank())

    def _unwrap(self, trainer: Any) -> None:
        trainer.network = trainer.network.module


def for_one_process(config: Any) -> Any:
    """A copy of `config` without what the overlay added."""

    def added(part: Any) -> bool:
        return isinstance(part, dict) and str(part.get("_target_")).startswith(f"{__name__}.")

    if isinstance(config, dict):
        return {key: for_one_process(part) for key, part in config.items() if not added(part)}
    if isinstance(config, list | tuple):
        return [for_one_process(part) for part in config if not added(part)]
    return config
