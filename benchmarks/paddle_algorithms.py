"""PaddleSlim's algorithms on one model: time to quantize, accuracy, size and speed."""

import argparse
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
from commands import run_pareflow

from pareflow.backends.paddle.record import FLOAT, INT8, PaddleFiles
from pareflow.backends.registry import open_artifact
from pareflow.images.classes import ClassIndex
from pareflow.images.sets import draw_from_folder
from pareflow.machine import usable_cores
from pareflow.measure.config import LatencyConfig
from pareflow.measure.latency import time_artifacts
from pareflow.measure.scoring import predict
from pareflow.measure.statistics import speedup
from pareflow.models.artifact import Artifact
from pareflow.models.card import ONNX
from pareflow.models.metadata import read_card
from pareflow.tasks.classification import Classification
from pareflow.tasks.intervals import paired_change

MOST_LOST, LARGEST = 1, 0.26  # points, and the share of the float model's size, by default
SETTINGS = [
    "",
    "--algo avg",
    "--algo hist",
    "--algo mse",
    "--algo KL",
    "--is-full-quantize",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("evaluation", type=Path, help="a folder per class")
    parser.add_argument("--source", default="timm:resnet18.tv_in1k")
    parser.add_argument("--setting", action="append", help="options of `pareflow paddle`")
    given = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    with tempfile.TemporaryDirectory() as temporary:
        run_pareflow("export", given.source, "-o", scratch := Path(temporary))
        card = read_card(scratch / ONNX)
        classes, preprocessing = ClassIndex(card.class_names, card.outputs), card.preprocessing
        crops = draw_from_folder(
            given.evaluation, scratch / "crops", preprocessing, 50_000, classes
        )
        assert crops.labels, f"{given.evaluation} needs a folder per class"
        settings, versions, minutes = given.setting or SETTINGS, [], []
        for index, setting in enumerate(settings):
            places = "--images", given.calibration, "-o", scratch / str(index)
            minutes.append(run_pareflow("paddle", scratch / ONNX, *places, *setting.split())[0])
            named = Artifact(
                setting or "defaults", "onnxruntime", "fp32", shape=preprocessing.shape
            )
            exact, rounded = (
                named.derived("paddle", precision, files.program, files.parameters.name)
                for precision, name in {"fp32": FLOAT, "int8": INT8}.items()
                for files in [PaddleFiles.of(scratch / str(index) / name)]
            )
            versions += [rounded] if index else [exact, rounded]
        answers = []
        for version in versions:
            with open_artifact(version, usable_cores(), "cpu") as runner:
                answers.append(predict(runner, crops, Classification())[:, 0])
        timings = time_artifacts(versions, "", LatencyConfig(batch_sizes=[1]), "cpu").timings
        hits, met = np.array(answers) == crops.labels, True
        print(f"float: top-1 {hits[0].mean():.1%}, {timings[0].percentile(50):.1f} ms")
        for index, version in enumerate(versions[1:], 1):
            change = paired_change(hits[0], hits[index])
            size = version.size_bytes / versions[0].size_bytes
            gain = speedup(timings[0].samples_ms, timings[index].samples_ms)
            print(
                f"{version.variant:20} {60 * minutes[index - 1]:4.0f} s",
                "change {:+.1f} ({:+.1f} to {:+.1f})".format(*change),
                f"agreement {np.mean(answers[index] == answers[0]):.1%}  size {size:.1%}",
                "speed-up {:.2f} ({:.2f} to {:.2f})".format(*gain),
                sep="  ",
            )
            met &= bool(settings[index - 1]) or (-change.value <= MOST_LOST and size <= LARGEST)
    sys.exit(not met)


if __name__ == "__main__":
    main()
