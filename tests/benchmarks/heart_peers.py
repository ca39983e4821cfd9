"""The heart models and their peers on the test pairs, under the protocol, with paired t-tests by patient."""

import csv
import json
import math

import numpy as np
import surface_distance
import torch
from ignite.engine import Events
from scipy.stats import ttest_rel

import adawarp_monai as ada
from adawarp_monai.datasets.cases import cardiac_cases
from adawarp_monai.training.evaluation import RegistrationEvaluator
from tests.benchmarks.experiments import RUNS
from tests.benchmarks.harness import data_folder, header, row
from tests.benchmarks.peers import PROTOCOL_SPACING, AntsNetwork, DemonsNetwork

SHORT_EPOCHS = 9
VOXELMORPH = {"network_def": {"_target_": "tests.benchmarks.peers.VoxelMorphNetwork", "fastest": True}}


def seconds_spent(folder):
    return torch.load(folder / "checkpoints/last.pt", weights_only=True)["seconds"]


def trained_for_the_same_time():
    """VoxelMorph gets our data, loss and optimiser, and enough epochs to fill the time of our short run."""
    ours = RUNS.train("timed_adacost", ["short"], epochs=SHORT_EPOCHS, validate_every=SHORT_EPOCHS)
    epochs = math.ceil(
        seconds_spent(ours) / seconds_spent(RUNS.train("timed_voxelmorph_trial", ["short"], epochs=1, **VOXELMORPH))
    )
    return ours, RUNS.train("timed_voxelmorph", ["short"], epochs=epochs, validate_every=epochs, **VOXELMORPH)


def deepmind_hd95(output):
    warped, truth = (output[key][0].cpu().numpy() for key in ("warped", "truth"))
    distances = (
        surface_distance.compute_surface_distances(truth == n, warped == n, PROTOCOL_SPACING) for n in (1, 2, 3)
    )
    return np.mean([surface_distance.compute_robust_hausdorff(found, 95) for found in distances])


def evaluate(network, name):
    """Each metric by patient."""
    cases, labels = cardiac_cases(str(data_folder() / "acdc"), "testing"), {"rv": 1, "myocardium": 2, "lv": 3}
    evaluator = RegistrationEvaluator(cases, ada.load_model("acdc").preprocessing, network, labels, (128, 128, 16))
    deepmind = []
    evaluator.add_event_handler(
        Events.ITERATION_COMPLETED, lambda: deepmind.append(deepmind_hd95(evaluator.state.output[0]))
    )
    evaluator.write_scores(RUNS.folder / "test_scores" / name, overwrite=True)
    with (RUNS.folder / "test_scores" / name / "cases.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    columns = {key: [float(case[key]) for case in rows] for key in ("dice", "hd95_mm", "sdlogj", "folded_share")}
    return {key: np.reshape(values, (-1, 2)).mean(1) for key, values in (columns | {"deepmind": deepmind}).items()}


def main():
    networks = {f"`{name}`": ada.load_model(name).network for name in ("acdc", "acdc_supervised")}
    for title, folder in zip(("Ada-Cost", "VoxelMorph"), trained_for_the_same_time(), strict=True):
        epochs = json.loads((folder / "train.json").read_text())["epochs"]
        networks[f"{title}, {epochs} epochs, {seconds_spent(folder):.0f} s"] = ada.load_model(folder).network
    networks |= {"Tuned Demons": DemonsNetwork(), "ANTs SyN": AntsNetwork()}
    scores = {name: evaluate(network, str(number)) for number, (name, network) in enumerate(networks.items())}
    header("Method", "Dice", "p", "HD95, mm", "p", "HD95 by DeepMind's routine", "SDlogJ", "Folds, %")
    for name, own in scores.items():
        p = {key: "" if name == "`acdc`" else f"{ttest_rel(own[key], scores['`acdc`'][key]).pvalue:.1g}" for key in own}
        mean = {key: values.mean() for key, values in own.items()}
        row(
            name,
            f"{100 * mean['dice']:.2f}",
            p["dice"],
            f"{mean['hd95_mm']:.2f}",
            p["hd95_mm"],
            f"{mean['deepmind']:.2f}",
            f"{mean['sdlogj']:.3f}",
            f"{100 * mean['folded_share']:.3f}",
        )
