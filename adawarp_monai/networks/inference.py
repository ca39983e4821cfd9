"""Running a network at the best precision that the device has hardware for, and counting its cost."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

Precision = Literal["auto", "float32", "bfloat16"]


def pick_device(device: str | torch.device | None = None) -> torch.device:
    """The named device, or a GPU when there is one."""
    try:
        chosen = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(0, device=chosen)
    except (RuntimeError, AssertionError, ImportError) as error:  # each backend fails in its own way
        gpus = torch.cuda.device_count()
        raise ValueError(f"Cannot use the device {device!r}. There is cpu, and torch sees {gpus} CUDA GPUs.") from error
    return chosen


def autocast(device: torch.device, precision: Precision = "auto") -> torch.autocast:
    """`"auto"` is bfloat16 where it is native, since emulating it is slower than float32."""
    if precision not in ("auto", "float32", "bfloat16"):
        raise ValueError(f"precision must be auto, float32 or bfloat16, got {precision!r}.")
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, precision == "bfloat16" or (precision == "auto" and native))


def count_multiply_adds(network: nn.Module, *inputs: Tensor) -> int:
    """Multiply-adds in the convolutions and matrix products of one forward pass, counted without computing it."""
    weights = {name: tensor.to("meta") for name, tensor in (*network.named_parameters(), *network.named_buffers())}
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        torch.func.functional_call(network, weights, tuple(tensor.to("meta") for tensor in inputs))
    return counter.get_total_flops() // 2
