"""The processes that `torchrun` started, or just this one."""

import contextlib
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as distributed

_LONGEST_WAIT = timedelta(days=30)  # for the slowest process to finish its share


class Ranks:
    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size

    @property
    def device(self) -> str | None:
        """This process's own GPU, where there are several processes."""
        gpus = torch.cuda.device_count() if self.size > 1 else 0
        return f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % gpus}" if gpus else None

    def gather(self, share: Any) -> list[Any]:
        """Every process's `share`, once all have called."""
        shares = [share] * self.size
        if self.size > 1:
            distributed.all_gather_object(shares, share)
        return shares


@contextlib.contextmanager
def ranks() -> Iterator[Ranks]:
    """The processes leave together, since `torchrun` kills them all once one exits with an error."""
    size = int(os.environ.get("WORLD_SIZE", 1))
    starts = size > 1 and not distributed.is_initialized()
    if starts:
        distributed.init_process_group("gloo", timeout=_LONGEST_WAIT)
    group = Ranks(distributed.get_rank() if size > 1 else 0, size)
    yield group
    group.gather(None)
    if starts:
        distributed.destroy_process_group()
