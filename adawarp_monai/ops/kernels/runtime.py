"""Compiling and launching kernels, and deciding when one may stand in for torch."""

import os
import threading
import types
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

# Not "nnan" or "ninf": a diverged field must give NaN, never a wild memory access.
_FAST_MATH = {"contract", "reassoc", "arcp", "nsz"}
_IMPORTING_PROCESS = os.getpid()
_thread_pool = threading.Lock()
_this_thread = threading.local()

inline = numba.njit(inline="always", fastmath=_FAST_MATH, error_model="numpy")


class Kernel:
    """A loop over `numba.prange` that runs on as many threads as torch does."""

    def __init__(self, loop: Callable[..., None]) -> None:
        self._serial = _compile(loop, parallel=False)
        self._parallel = _compile(loop, parallel=True)

    def __call__(self, *arguments: Any) -> None:
        threads = torch.get_num_threads()
        # OpenMP's pool does not survive a fork, and numba's fallback pool takes one caller at a time.
        if threads == 1 or os.getpid() != _IMPORTING_PROCESS or not _thread_pool.acquire(blocking=False):
            self._serial(*arguments)
            return
        try:
            if getattr(_this_thread, "count", None) != threads:
                numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
                torch.set_num_threads(threads)  # starting numba's pool resets the OpenMP count that torch shares
                _this_thread.count = threads
            self._parallel(*arguments)
        finally:
            _thread_pool.release()


def _compile(loop: Callable[..., None], parallel: bool) -> Callable[..., None]:
    # numba's disk cache is keyed by name and ignores `parallel`, so each form needs its own name.
    twin = types.FunctionType(loop.__code__, loop.__globals__, loop.__name__)
    twin.__qualname__ = f"{loop.__name__}_{'parallel' if parallel else 'serial'}"
    options = {"parallel": parallel, "nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
    try:
        return numba.njit(twin, cache=True, **options)  # type: ignore[call-overload]
    except RuntimeError:  # neither the package nor the user's cache folder is writable
        return numba.njit(twin, **options)  # type: ignore[call-overload]


def is_eager_cpu(tensor: Tensor) -> bool:
    """Whether `tensor` holds real values in main memory, with no compiler or exporter watching."""
    return not torch.compiler.is_compiling() and not torch.jit.is_tracing() and tensor.is_cpu


def kernels_apply(*tensors: Tensor) -> bool:
    """Kernels compute in float32 on the CPU; everything else takes the torch definition."""
    return is_eager_cpu(tensors[0]) and all(tensor.is_cpu and tensor.dtype != torch.float64 for tensor in tensors)


def volume_shape(spatial: tuple[int, ...]) -> tuple[int, ...]:
    """Kernels see every image as 3D."""
    return (1,) * (3 - len(spatial)) + tuple(spatial)


def voxel_major(tensor: Tensor) -> np.ndarray:
    """`(B, C, *spatial)` as flat float32 memory with each voxel's channels adjacent; free for channels-last input."""
    if tensor.dtype == torch.float32:
        memory = tensor.numpy(force=True).transpose(0, *range(2, tensor.ndim), 1)
        if memory.flags.c_contiguous:
            return memory.reshape(-1)
    result, memory = allocate(tensor.shape[0], tensor.shape[1], tensor.shape[2:])
    result.copy_(tensor.detach())
    return memory


def allocate(batch: int, channels: int, spatial: tuple[int, ...], zeroed: bool = False) -> tuple[Tensor, np.ndarray]:
    """A channels-last tensor and its flat memory. NumPy asks for huge pages, which torch does not."""
    memory = (np.zeros if zeroed else np.empty)((batch, *spatial, channels), np.float32)
    return torch.from_numpy(memory.transpose(0, -1, *range(1, memory.ndim - 1))), memory.reshape(-1)
