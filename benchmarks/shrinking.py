"""`pareflow prune --macs F --size auto --finetune '{minutes: 6}'`, with no labels.

Prints the accuracy lost, the speed-up in ONNX Runtime, and the command's minutes and memory.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from commands import run_cases, run_pareflow

from pareflow.backends.onnxruntime.backend import OnnxRuntimeRunner
from pareflow.images.folders import find_photographs
from pareflow.images.sets import draw_from_folder
from pareflow.machine import usable_cores
from pareflow.measure.files import time_onnx_files
from pareflow.measure.scoring import predict
from pareflow.measure.statistics import speedup
from pareflow.models.card import ONNX, Description
from pareflow.models.export import export_onnx
from pareflow.models.loading import load_model
from pareflow.models.metadata import read_card
from pareflow.prune.record import PruningRecord
from pareflow.tasks.classification import Classification
from pareflow.tasks.intervals import paired_change


class Case(NamedTuple):
    source: str
    macs: float
    most_lost: float = 100
    least_speedup: float = 1


CASES = {
    "clothes": Case("timm:mobilenetv2_100.ra_in1k", 0.25, 1, 3.3),
    "mobilenetv3": Case("timm:mobilenetv3_small_100.lamb_in1k", 0.75, 3, 1.2),
    "efficientnet": Case("timm:efficientnet_b0.ra_in1k", 0.7, 2, 1.3),
    "deit": Case("timm:deit_tiny_patch16_224.fb_in1k", 0.65, 1.5, 1.35),
    "resnet18": Case("timm:resnet18.tv_in1k", 0.5, 1.5, 1.8),
    "resnet50": Case("timm:resnet50.a1_in1k", 0.5, 1.5, 1.8),
    "convnext": Case("timm:convnext_atto.d2_in1k", 0.65),
}
MINUTES, GIGABYTES = 12, 6


def unlabelled(source: Path, folder: Path) -> Path:
    folder.mkdir()
    for name in find_photographs(source):
        (folder / name.replace("/", "-")).symlink_to((source / name).resolve())
    return folder


def hits(file: Path, evaluation: list[Path], classes: Path | None) -> Any:
    """Through the preprocessing that the file carries."""
    card, found = read_card(file), []
    labeller = Classification().labeller(card.outputs, card.class_names, classes)
    for source in evaluation:
        with (
            tempfile.TemporaryDirectory() as scratch,
            OnnxRuntimeRunner(file, threads=usable_cores()) as runner,
        ):
            crops = draw_from_folder(
                source, Path(scratch, "crops"), card.preprocessing, 10**6, labeller
            )
            assert crops.labels, f"{source} needs a folder per class"
            right = predict(runner, crops, Classification())[:, 0] == np.array(crops.labels)
            found.append(right[np.argsort(crops.names)])
    return np.concatenate(found)


def measure(name: str, given: argparse.Namespace, folder: Path) -> bool:
    """Print its row, and return whether its targets were met."""
    case, calibration, evaluation = CASES[name], given.calibration, [given.evaluation]
    weights = classes = None
    if name == "clothes":
        photographs, trained = given.clothes
        calibration, evaluation = (
            photographs / "train",
            [photographs / "validation", photographs / "test"],
        )
        weights, classes = trained / "weights.pt", trained / "classes.txt"
    minutes, gigabytes = run_pareflow(
        *("prune", case.source, *(["--weights", weights] if weights else [])),
        *("--macs", case.macs, "--size", "auto", "--finetune", "{minutes: 6}"),
        *("--images", unlabelled(calibration, folder / "photographs"), "-o", folder / "out"),
    )
    original, files = load_model(case.source, weights), [folder / ONNX, folder / "out" / ONNX]
    export_onnx(original, files[0])
    change = paired_change(*(scores := [hits(file, evaluation, classes) for file in files]))
    speedups = []
    for threads in (1, usable_cores()):
        timed = time_onnx_files(files, batch_sizes=[1], threads=threads, device="cpu", seconds=3)
        speedups.append(speedup(*(timing.samples_ms for timing in timed.timings)))
    made, record = Description.load(folder / "out"), PruningRecord.load(folder / "out")
    print(
        f"{name:13} top-1 {scores[0].mean():.1%}  MACs {made.cost.macs / original.cost().macs:.1%}",
        f"size {made.card.preprocessing.crop[0]}  tokens {made.kept_tokens}",
        "change {:+.1f} ({:+.1f} to {:+.1f})".format(*change),
        *("speed-up {:.2f} ({:.2f} to {:.2f})".format(*each) for each in speedups),
        f"validation loss {record.epochs[0].validation_loss:.3f}",
        f"distilled {record.best_epoch.validation_loss:.3f}",
        f"{minutes:.1f} min  {gigabytes:.1f} GB",
        sep="  ",
        flush=True,
    )
    is_good = -change.value <= case.most_lost and min(speedups).value >= case.least_speedup
    return is_good and minutes <= MINUTES and gigabytes <= GIGABYTES


if __name__ == "__main__":
    run_cases(__doc__, CASES, measure)
