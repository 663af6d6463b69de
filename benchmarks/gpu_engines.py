"""TensorRT engines in fp16 and int8, beside TensorRT's own calibration: top-1 and speed."""

import sys
from contextlib import ExitStack
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import calibrated_by_tensorrt
import numpy as np
from zoo import BATCHES, DENSE, FAMILIES, Model, options, tensorrt_or_exit, variants

from pareflow import InferenceTRT
from pareflow.backends.onnxruntime.backend import OnnxRuntimeRunner
from pareflow.machine import usable_cores
from pareflow.measure.interleave import time_interleaved
from pareflow.measure.scoring import predict
from pareflow.measure.statistics import speedup
from pareflow.tasks.classification import Classification
from pareflow.tasks.intervals import paired_change

MOST_LOST, RESNET_SPEEDUP = 1, 1.4  # of int8: points below float, and over fp16 at batch 100
OURS = ("fp16", "int8")
ENTROPY, OUR_CACHE = "entropy", "cache"  # NVIDIA's calibrator, given photographs or our ranges
SECONDS = 0.4


class Engine(NamedTuple):
    model: Model
    kind: str

    def file(self) -> Path:
        model = self.model
        if self.kind in OURS:
            return model.engine(self.kind)
        if not (file := model.folder / f"peer.{self.kind}.engine").exists():
            given = model.cache() if self.kind == OUR_CACHE else model.crops(model.photographs)
            calibrated_by_tensorrt.build(model, file, given)
        return file

    def open(self) -> InferenceTRT:
        if self.kind not in OURS:
            calibrated_by_tensorrt.record_like(self.model.engine("fp16"), self.file())
        return InferenceTRT(self.file())


@cache
def float_answers(model: Model, evaluation: Path) -> Any:
    with OnnxRuntimeRunner(model.onnx(), threads=usable_cores(), device="cpu") as runner:
        return predict(runner, model.crops(evaluation, labelled=True), Classification())[:, 0]


def compare(engines: list[Engine], evaluation: Path) -> bool:
    """One family's, timed in turns. Prints a row for each, and returns whether the targets hold."""
    dense, met, cases = engines[0].model, True, list(product(engines, BATCHES))
    crops = dense.crops(evaluation, labelled=True)
    labels = np.array(crops.labels)
    with ExitStack() as stack:
        runners = {engine: stack.enter_context(engine.open()) for engine in engines}
        calls = [runners[engine].prepare([next(crops.batches(batch))]) for engine, batch in cases]
        timed = [s.seconds for s in time_interleaved(calls, SECONDS, on_gpu=range(len(calls)))]
        samples = dict(zip(cases, timed, strict=True))
        for (engine, batch), ours in samples.items():
            model, runner = engine.model, runners[engine]
            exact, answers = (
                float_answers(model, evaluation),
                predict(runner, crops, Classification(), batch),
            )
            change = paired_change(exact == labels, answers[:, 0] == labels)
            gain = speedup(samples[Engine(model, "fp16"), batch], ours)
            over_dense = speedup(samples[Engine(dense, engine.kind), batch], ours)
            trial = runner.record.trials[BATCHES.index(batch)]
            print(
                f"{model.folder.name:20} {engine.kind:7} batch {batch:3}",
                f"{1000 * np.median(ours):.3f} ms",
                "{:.2f}× fp16 ({:.2f} to {:.2f})".format(*gain),
                f"{over_dense.value:.2f}× dense",
                f"top-1 {np.mean(exact == labels):.1%}",
                "{:+.1f} ({:+.1f} to {:+.1f})".format(*change),
                f"agreement {np.mean(answers[:, 0] == exact):.1%}",
                f"check {trial.error:.2%} of {trial.allowed:.2%}" if engine.kind in OURS else "",
                sep="  ",
                flush=True,
            )
            if engine.kind == "int8":
                met &= -change.value <= MOST_LOST
                met &= batch == 1 or "resnet" not in model.family or gain.value >= RESNET_SPEEDUP
    return bool(met)


def main() -> None:
    parser = options(__doc__, FAMILIES)
    parser.add_argument("--level", type=int, help="TensorRT's optimization level")
    given = parser.parse_args()
    calibrates = hasattr(tensorrt_or_exit().api, "IInt8EntropyCalibrator2")
    engines = []
    for model in (model for family in given.families for model in variants(family, given)):
        model.cache()
        model.crops(given.calibration)
        peers = [ENTROPY, *[OUR_CACHE] * (model.variant == DENSE)] if calibrates else []
        engines += [Engine(model, kind) for kind in (*OURS, *peers)]
    met = [
        compare([engine for engine in engines if engine.model.family == family], given.evaluation)
        for family in given.families
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
