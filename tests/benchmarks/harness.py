"""Timing contenders side by side, and printing Markdown tables."""

import ctypes
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def data_folder():
    if not os.environ.get("ADAWARP_DATA"):
        raise SystemExit("This benchmark needs real scans: set ADAWARP_DATA (see docs/performance.md).")
    return Path(os.environ["ADAWARP_DATA"]).resolve()


def _megabytes(key):
    return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(call):
    """Seconds, peak megabytes above the start, and the result. Memory comes from Linux's /proc, or from CUDA."""
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated() / 2**20
    else:
        Path("/proc/self/clear_refs").write_text("5")
        before = _megabytes("VmRSS")
    start = time.perf_counter()
    result = call()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    peak = torch.cuda.max_memory_allocated() / 2**20 if DEVICE.type == "cuda" else _megabytes("VmHWM")
    return seconds, max(0.0, peak - before), result


def race(contenders, rounds=5):
    """Each contender's median seconds and peak megabytes. They take turns, after a warm-up.

    A turn repeats a quick call for a moment, so that it is not timed only on the cold caches that its rival left.
    """
    seconds, memory = {name: [] for name in contenders}, {}
    for name, call in contenders.items():
        call()
        release_memory()
        memory[name] = measure(call)[1]
    for _ in range(rounds):
        for name, call in contenders.items():
            until = time.perf_counter() + 0.15
            while time.perf_counter() < until:
                seconds[name].append(measure(call)[0])
    return {name: (statistics.median(seconds[name]), memory[name]) for name in contenders}


def release_memory():
    """Or memory that the allocator kept from an earlier call would hide the next one's."""
    ctypes.CDLL(None).malloc_trim(0)


def versus(work, ours, peer_name, peers, rounds=5):
    """A table row of our fastest form against the peer's. Each side is a dictionary of forms."""
    times = race({("ours", k): v for k, v in ours.items()} | {("peer", k): v for k, v in peers.items()}, rounds)
    (form, (fast, memory)), (peer_form, (slow, peer_memory)) = (
        min(((key[1], value) for key, value in times.items() if key[0] == side), key=lambda item: item[1][0])
        for side in ("ours", "peer")
    )
    row(
        work,
        f"{1e3 * fast:.1f} {form}",
        f"{peer_name} {1e3 * slow:.1f} {peer_form}",
        f"{slow / fast:.1f}x",
        f"{memory:.0f} / {peer_memory:.0f}",
    )


def versus_header():
    header("Work", "Ours, ms", "Peer, ms", "Ratio", "Peak MB, ours / peer")


def run_process(*arguments, environment=None):
    """Seconds and peak megabytes of a fresh Python process."""
    start = time.perf_counter()
    # The child reads its own peak, since the system's figure for a child starts from its parent's.
    wrapper = (
        "import atexit, runpy, sys; atexit.register(lambda: print(open('/proc/self/status').read()));"
        "sys.argv = sys.argv[1:]; exec(sys.argv[1]) if sys.argv[0] == '-c' else "
        "runpy.run_module(sys.argv[0], run_name='__main__', alter_sys=True)"
    )
    done = subprocess.run(
        [sys.executable, "-c", wrapper, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=ROOT,
        env=os.environ | (environment or {}),
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - start, int(re.search(r"VmHWM:\s+(\d+)", done.stdout)[1]) / 1024


def header(*titles):
    print()
    row(*titles)
    print("|" + "---|" * len(titles))


def row(*cells):
    print("| " + " | ".join(str(cell).strip() for cell in cells) + " |", flush=True)
