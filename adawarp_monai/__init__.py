"""Deformable medical image registration on a differentiable bilateral grid.

The public names are listed in `__init__.pyi` and load on first use, since importing MONAI takes seconds.
"""

import os
from pathlib import Path

import lazy_loader

# Idle OpenMP threads spin for milliseconds by default. When another program holds a core, each of our many small
# operations then waits out that spin, and a registration takes ten times as long. It is read when torch loads.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "20000")

# Page faults on torch's large buffers take a third of the time on a whole CT. It is read at torch's first allocation.
if Path("/sys/kernel/mm/transparent_hugepage/enabled").exists():
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
