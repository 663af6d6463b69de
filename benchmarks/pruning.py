"""`pareflow prune` beside Torch-Pruning: accuracy lost, speed-up, minutes and memory.

Each goal is one string of options, such as "--macs 0.5" or "--speedup 1.5".
"""

import argparse
import shlex
import sys
import tempfile
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch_pruning
from commands import run_pareflow
from torch import nn

from pareflow.backends.onnxruntime.backend import OnnxRuntimeRunner
from pareflow.images.classes import ClassIndex
from pareflow.images.sets import draw_from_folder
from pareflow.machine import usable_cores
from pareflow.measure.files import time_onnx_files
from pareflow.measure.scoring import predict
from pareflow.measure.statistics import speedup
from pareflow.models.card import ONNX, Description
from pareflow.models.classifier import Classifier
from pareflow.models.export import export_onnx
from pareflow.models.loading import load_model
from pareflow.tasks.classification import Classification
from pareflow.tasks.intervals import paired_change

RESNET18 = "timm:resnet18.tv_in1k"
# For ResNet-18: the most points lost, and the least speed-up.
TARGETS = {"--macs 0.75": (4, 1.25), "--macs 0.5": (12, 1.8), "--speedup 1.5": (100, 0.95 * 1.5)}
MINUTES, GIGABYTES = 8, 6


def torch_pruned(model: Classifier, macs: int) -> Classifier:
    """Its usual recipe, group L1 with rounded widths, at the mildest ratio that is as small."""

    def at(ratio: float) -> Classifier:
        module = deepcopy(model.module)
        classifier = [m for m in module.modules() if isinstance(m, nn.Linear)][-1]
        torch_pruning.pruner.BasePruner(
            module,
            model.example(),
            importance=torch_pruning.importance.GroupMagnitudeImportance(p=1),
            pruning_ratio=ratio,
            ignored_layers=[classifier],
            round_to=8,
        ).step()
        return replace(model, module=module.eval())

    low, high = 0.0, 0.9
    for _ in range(7):
        middle = (low + high) / 2
        low, high = (low, middle) if at(middle).cost().macs <= macs else (middle, high)
    return at(high)


def compare(
    source: str, goals: list[str], calibration: Path, evaluation: Path, scratch: Path
) -> bool:
    """Print a row per model, and return whether every target was met."""
    model = load_model(source)
    card, whole = model.card, model.cost().macs
    export_onnx(model, scratch / ONNX)
    rows = [("original", scratch / ONNX, whole, 0.0, 0.0)]
    for index, goal in enumerate(goals):
        folder = scratch / str(index)
        minutes, gigabytes = run_pareflow(
            "prune", source, "--images", calibration, "-o", folder, *shlex.split(goal)
        )
        macs = Description.load(folder).cost.macs
        peer = torch_pruned(model, macs)
        export_onnx(peer, folder / "peer.onnx")
        rows += [
            (goal, folder / ONNX, macs, minutes, gigabytes),
            ("Torch-Pruning", folder / "peer.onnx", peer.cost().macs, 0.0, 0.0),
        ]

    files = [file for _, file, *_ in rows]
    timings = time_onnx_files(files, batch_sizes=[1], threads=None, device="cpu", seconds=4).timings
    classes = ClassIndex(card.class_names, card.outputs)
    crops = draw_from_folder(evaluation, scratch / "crops", card.preprocessing, 50_000, classes)
    assert crops.labels, f"{evaluation} needs a folder per class"
    hits, met = [], True
    for (name, file, macs, minutes, gigabytes), timing in zip(rows, timings, strict=True):
        with OnnxRuntimeRunner(file, threads=usable_cores()) as runner:
            hits.append(predict(runner, crops, Classification())[:, 0] == np.array(crops.labels))
        change = paired_change(hits[0], hits[-1])
        faster = speedup(timings[0].samples_ms, timing.samples_ms)
        print(
            f"{name:16} MACs {macs / whole:6.1%}  top-1 {hits[-1].mean():6.1%}",
            "change {:+.1f} ({:+.1f} to {:+.1f})".format(*change),
            "speed-up {:.2f} ({:.2f} to {:.2f})".format(*faster),
            f"{minutes:.1f} min  {gigabytes:.1f} GB" if minutes else "",
            sep="  ",
        )
        if source == RESNET18 and name in TARGETS:
            lost, least = TARGETS[name]
            met &= -change.value <= lost and faster.value >= least
            met &= minutes <= MINUTES and gigabytes <= GIGABYTES
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("evaluation", type=Path, help="a folder per class")
    parser.add_argument("--source", default=RESNET18)
    parser.add_argument("--goal", action="append", help="may be repeated")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        goals = given.goal or list(TARGETS)
        met = compare(given.source, goals, given.calibration, given.evaluation, Path(scratch))
    sys.exit(not met)


if __name__ == "__main__":
    main()
