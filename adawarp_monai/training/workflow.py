"""What a running bundle config needs to know about itself, and MONAI does not pass to it."""

import inspect
import json
import re
from importlib.util import find_spec
from typing import Any

from monai.bundle import ConfigWorkflow

from adawarp_monai.training.distributed import check_joined

CONFIG_OF = {"training": "train.json", "evaluation": "evaluate.json", "inference": "inference.json"}
_MONAI_KEYS = {"_meta_", "imports", "initialize", "finalize", "run"}


def running_workflow() -> ConfigWorkflow:
    """The workflow that is evaluating the calling expression."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(workflow := frame.f_locals.get("self"), ConfigWorkflow):
            return workflow
        frame = frame.f_back
    raise RuntimeError("This config finds its folder only under `monai.bundle run`. Set bundle_root yourself.")


def bundle_root() -> str:
    """The running config's bundle, wherever the command was started."""
    folder = running_workflow().config_root_path
    return str(folder.parent if folder.name == "configs" else folder)


def check_overrides(entry: str) -> None:
    """MONAI accepts any override. One that the config neither declares nor refers to is a typing mistake."""
    workflow = running_workflow()
    config, base = workflow.parser.get(), workflow.config_root_path / CONFIG_OF[entry]
    declared = json.loads(base.read_text(encoding="utf-8")) if base.is_file() else {entry: None}
    if entry == "training":  # here, so that these fail before any data is read
        check_joined()
        wants_tensorboard()
        declared.setdefault("tensorboard", False)  # a run's own train.json need not name it
    referred = set(re.findall(r"@(\w+)", json.dumps(config, default=str)))
    if unknown := sorted(config.keys() - declared.keys() - referred - _MONAI_KEYS):
        options = [
            key for key, value in declared.items() if not isinstance(value, dict) and key not in _MONAI_KEYS | {entry}
        ]
        raise ValueError(f"Unknown override --{unknown[0]}. {base.name} takes: {', '.join(options)}.")


def flag(value: Any) -> bool:
    """The command line passes `--overwrite false` as a string, which Python takes for true."""
    meanings = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
    if str(value).lower() not in meanings:
        raise ValueError(f"Expected true or false, got {value!r}.")
    return meanings[str(value).lower()]


def wants_tensorboard() -> bool:
    wanted = flag(running_workflow().parser.get("tensorboard", False))
    if wanted and find_spec("tensorboard") is None:
        raise ModuleNotFoundError("--tensorboard needs the package tensorboard: pip install tensorboard")
    return wanted


def require(**overrides: Any) -> None:
    if missing := [f"--{name}" for name, value in overrides.items() if value is None]:
        raise ValueError(f"This config needs {' and '.join(missing)}.")
