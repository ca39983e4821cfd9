"""A script for `torchrun`: runs the trainings of a JSON file in turn, so that the processes start only once.

Each process works in a folder of its own, as if it were a machine of its own, and leaves its errors there.
"""

import itertools
import json
import os
import signal
import sys
from pathlib import Path

import monai.bundle
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook


def train(options):
    """`stop_at` raises after that optimiser step, and `die_at` kills the process."""
    steps, stop_at, die_at = itertools.count(1), options.pop("stop_at", None), options.pop("die_at", None)

    open_steps = []  # once any AdamW has been made, the one inside ConvMuon's step calls the hooks too

    def interrupt(*_):
        open_steps.pop()
        if open_steps:
            return
        if (step := next(steps)) == die_at:
            os.kill(os.getpid(), signal.SIGKILL)
        if step == stop_at:
            raise InterruptedError("stopped")

    with (
        register_optimizer_step_pre_hook(lambda *_: open_steps.append(1)),
        register_optimizer_step_post_hook(interrupt),
    ):
        monai.bundle.run("training", **options)


if __name__ == "__main__":
    jobs, errors = json.loads(Path(sys.argv[1]).read_text()), {}
    dist.init_process_group("gloo")
    os.chdir(f"rank{dist.get_rank()}")
    for name, options in jobs.items():
        try:
            train(options)
        except Exception as error:
            while error.__cause__ is not None:
                error = error.__cause__
            errors[name] = repr(error)
    Path("errors.json").write_text(json.dumps(errors))
    dist.destroy_process_group()
