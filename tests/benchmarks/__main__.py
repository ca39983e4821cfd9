"""`python -m tests.benchmarks [GROUP ...]` prints the tables of docs/performance.md and docs/results.md."""

import os
import pkgutil
import sys

import torch

from tests.benchmarks.harness import DEVICE

SPEED = {
    "operators": "operators:main",
    "networks": "networks:main",
    "scaling": "networks:scaling",
    "step-memory": "networks:step_memory",
    "hearts": "hearts:speed",
    "scans": "scans:main",
    "interfaces": "interfaces:main",
    "keypoints": "keypoints:main",
    "skin": "skin:main",
}
ACCURACY = {
    "heart-accuracy": "hearts:accuracy",
    "cines": "cines:main",
    "heart-peers": "heart_peers:main",
    "experiments": "experiments:main",
    "abdomen-experiments": "abdomen_experiments:main",
    "brains": "brains:main",
    "analyses": "analyses:main",
    "skin-receptive-fields": "analyses:skin",
    "skin-training": "skin:training",
}

groups = SPEED | ACCURACY
if unknown := set(sys.argv[1:]) - groups.keys():
    raise SystemExit(f"No benchmark {', '.join(unknown)}. The groups are {', '.join(groups)}.")
os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = str(torch.get_num_threads())
print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {DEVICE}")
for group in sys.argv[1:] or SPEED:
    print(f"\n## {group}")
    pkgutil.resolve_name(f"tests.benchmarks.{groups[group]}")()
