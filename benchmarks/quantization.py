"""`pareflow quantize` beside ONNX Runtime's `quantize_static`: accuracy, speed, size and memory."""

import argparse
import logging
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from commands import run_pareflow

from pareflow.backends.onnxruntime.backend import OnnxRuntimeRunner
from pareflow.backends.onnxruntime.int8 import INT8_ONNX
from pareflow.backends.tensorrt.int8 import INT8_TENSORRT
from pareflow.graph.sessions import open_session
from pareflow.images.classes import ClassIndex
from pareflow.images.crops import Crops
from pareflow.images.sets import draw_from_folder
from pareflow.machine import usable_cores
from pareflow.measure.files import time_onnx_files
from pareflow.measure.scoring import predict
from pareflow.measure.statistics import speedup
from pareflow.models.card import ONNX
from pareflow.models.metadata import read_card
from pareflow.quantize.record import Quantization
from pareflow.tasks.classification import Classification
from pareflow.tasks.intervals import paired_change

RESNET18 = "timm:resnet18.tv_in1k"
# The most points lost, the largest share of the float file's size, and the least of the MACs.
TARGETS = {
    RESNET18: (0.5, 0.3, 0),
    "timm:resnet50.a1_in1k": (1, 1, 0),
    "timm:mobilenetv3_small_100.lamb_in1k": (1.5, 0.5, 0.8),
}
MINUTES, MEMORY_GROWTH = 5, 1.2
AGREEMENT, SLOWER = 97.5, 1.03  # for ResNet-18
OURS, OUR_TENSORRT = "pareflow", "pareflow TensorRT, simulated"


def peer_files(model: Path, crops: Crops, folder: Path) -> Iterator[tuple[str, Path]]:
    """Its defaults, and the settings that its documentation suggests for x86."""
    from onnxruntime import quantization  # after pareflow, which turns its telemetry off

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def __init__(self) -> None:
            self.batches = crops.batches(1)

        def get_next(self) -> dict[str, Any] | None:
            return next(({"images": batch} for batch in self.batches), None)

    unsigned = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
    settings: dict[str, dict[str, Any]] = {
        "defaults": {},
        "u8s8 per channel": unsigned,
        "u8s8 per channel, 7 bits": unsigned | {"reduce_range": True},
        "u8u8 per channel": unsigned | {"weight_type": quantization.QuantType.QUInt8},
    }
    for index, (name, options) in enumerate(settings.items()):
        quantization.quantize_static(model, folder / f"{index}.onnx", Reader(), **options)
        yield f"ORT, {name}", folder / f"{index}.onnx"


def compare(source: str, calibration: Path, evaluation: Path, scratch: Path) -> bool:
    """Print a row per model, and return whether every target was met."""
    run_pareflow("export", source, "-o", scratch)
    model, out = scratch / ONNX, scratch / "ours"
    command = "quantize", model, "--images", calibration
    minutes, gigabytes = run_pareflow(*command, "-o", out)
    _, fewer = run_pareflow(*command, "--max-images", 100, "-o", scratch / "fewer")
    record, card = Quantization.load(out).graphs["onnxruntime"], read_card(model)
    print(
        f"{source}: {minutes:.1f} min, {gigabytes:.2f} GB ({fewer:.2f} with 100 photographs), "
        f"{record.int8_share:.1%} of the MACs in {record.integer_kernels} integer kernels, "
        f"estimated loss {record.loss:.2f}, in float: {record.in_float}"
    )

    drawn = draw_from_folder(calibration, scratch / "drawn", card.preprocessing, 200)
    files = {"float": model, OURS: out / INT8_ONNX, **dict(peer_files(model, drawn, scratch))}
    timings = time_onnx_files(
        list(files.values()), batch_sizes=[1], threads=None, device="cpu", seconds=4
    ).timings
    samples = {name: timing.samples_ms for name, timing in zip(files, timings, strict=True)}
    files[OUR_TENSORRT] = out / INT8_TENSORRT
    classes = ClassIndex(card.class_names, card.outputs)
    crops = draw_from_folder(evaluation, scratch / "crops", card.preprocessing, 50_000, classes)
    assert crops.labels, f"{evaluation} needs a folder per class"
    answers, met = {}, minutes <= MINUTES and gigabytes <= MEMORY_GROWTH * fewer
    for name, file in files.items():
        answers[name] = answers_of(file, crops, simulated=name == OUR_TENSORRT)
        hits = [answers[each] == np.array(crops.labels) for each in ("float", name)]
        change, agreement = paired_change(*hits), 100 * np.mean(answers[name] == answers["float"])
        size = file.stat().st_size / model.stat().st_size
        print(
            f"  {name:30} top-1 {hits[1].mean():6.1%}",
            "change {:+.1f} ({:+.1f} to {:+.1f})".format(*change),
            f"agreement {agreement:.1f}  size {size:.1%}",
            "speed-up {:.2f} ({:.2f} to {:.2f})".format(*speedup(samples["float"], samples[name]))
            if name in samples
            else "",
            sep="  ",
        )
        if name == OURS and source in TARGETS:
            lost, largest, share = TARGETS[source]
            met &= -change.value <= lost and size <= largest and record.int8_share >= share
            met &= source != RESNET18 or agreement >= AGREEMENT
    slower = max(speedup(samples[OURS], samples[name]) for name in samples if "ORT" in name)
    print("  our time over the peer's fastest: {:.3f} ({:.3f} to {:.3f})".format(*slower))
    return bool(met and (source != RESNET18 or slower.value <= SLOWER))


def answers_of(file: Path, crops: Crops, simulated: bool) -> Any:
    if not simulated:
        with OnnxRuntimeRunner(file, threads=usable_cores(), device="cpu") as runner:
            return predict(runner, crops, Classification())[:, 0]
    session = open_session(onnx.load(file), usable_cores(), simulated=True)
    scores = [session.run(None, {"images": batch})[0] for batch in crops.batches(16)]
    return np.concatenate(scores).argmax(axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("evaluation", type=Path, help="a folder per class")
    parser.add_argument("--source", action="append", help="may be repeated")
    given = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    met = []
    for source in given.source or TARGETS:
        with tempfile.TemporaryDirectory() as scratch:
            met.append(compare(source, given.calibration, given.evaluation, Path(scratch)))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
