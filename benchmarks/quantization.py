"""`pareflow quantize` beside ONNX Runtime's quantizer and NNCF: accuracy, speed, size and cost."""

import argparse
import logging
import resource
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from commands import run_pareflow
from peers import PEER_PHOTOGRAPHS, nncfs_graphs, onnx_runtimes_graphs

from pareflow.backends.openvino.runner import float_precisions
from pareflow.backends.registry import open_artifact
from pareflow.graph.sessions import open_session
from pareflow.images.classes import ClassIndex
from pareflow.images.crops import Crops
from pareflow.images.sets import draw_from_folder
from pareflow.measure.latency import Workload, measure_latency
from pareflow.measure.statistics import speedup
from pareflow.models.artifact import Artifact
from pareflow.models.card import ONNX
from pareflow.models.metadata import read_card
from pareflow.quantize.cache import CACHE
from pareflow.quantize.record import Quantization
from pareflow.quantize.scheme import find_scheme
from pareflow.tasks.intervals import paired_change


class Targets(NamedTuple):
    points: float = 1  # lost, at most
    seconds: float = 60  # for one backend, on 2 cores
    size: float = 1  # as a share of the float file's, at most
    macs: float = 0  # in int8, at least
    agreement: float = 0
    slower: float = np.inf  # than the fastest of ONNX Runtime's own quantizer


TARGETS = {
    "timm:resnet18.tv_in1k": Targets(0.5, size=0.3, agreement=97.5, slower=1.03),
    "timm:mobilenetv3_small_100.lamb_in1k": Targets(1.5, size=0.5, macs=0.8),
    "timm:efficientnet_b0.ra_in1k": Targets(),
    "timm:deit_tiny_patch16_224.fb_in1k": Targets(),
    "timm:resnet50.a1_in1k": Targets(seconds=300),
}
MEMORY_GROWTH = 1.2
OURS = "pareflow"


def our_graphs(
    model: Path, images: Path, folder: Path, targets: Targets
) -> tuple[list[Artifact], bool]:
    """A run for each backend. Returns the graphs, and whether their cost met the targets."""

    def cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    command, graphs, met = ("quantize", model, "--images", images, "--backend"), [], True
    _, fewer = run_pareflow(*command, "onnxruntime", "--max-images", 100, "-o", folder / "fewer")
    for backend in ("onnxruntime", "openvino", "tensorrt"):
        reuse = ["--cache", folder / "onnxruntime" / CACHE] if backend == "tensorrt" else []
        before = cpu_seconds()
        minutes, gigabytes = run_pareflow(*command, backend, *reuse, "-o", folder / backend)
        record = Quantization.load(folder / backend).graphs[backend]
        print(
            f"  {backend}{', from the cache' if reuse else ''}: {60 * minutes:.0f} s "
            f"({cpu_seconds() - before:.0f} of CPU), {gigabytes:.2f} GB ({fewer:.2f} with 100 "
            f"photographs), {record.int8_share:.1%} of the MACs in int8, estimated loss "
            f"{record.loss:.2f}, in float: {record.in_float}"
        )
        graphs.append(Artifact(OURS, backend, "int8", folder / backend / find_scheme(backend).file))
        if not reuse:
            met &= 60 * minutes <= targets.seconds and record.int8_share >= targets.macs
            met &= gigabytes <= MEMORY_GROWTH * fewer
    return graphs, met


def answers_of(model: Artifact, crops: Crops) -> Any:
    if model.runtime == "tensorrt":  # simulated
        session = open_session(model.file, 1, simulated=True)
        return np.array([session.run(None, {"images": x})[0].argmax() for x in crops.batches(1)])
    with open_artifact(model, 1, "cpu") as runner:
        return np.array([runner.run([x])[0].argmax() for x in crops.batches(1)])


def samples_of(models: list[Artifact], crops: Crops) -> dict[Artifact, Any]:
    """Interleaved, at batch 1 on one thread."""
    inputs = [next(crops.batches(1))]
    with ExitStack() as opened:
        runners = [opened.enter_context(open_artifact(each, 1, "cpu")) for each in models]
        timings = measure_latency([Workload("", each, inputs) for each in runners], "", 2).timings
    return {model: timing.samples_ms for model, timing in zip(models, timings, strict=True)}


def compare(source: str, calibration: Path, evaluation: Path, folder: Path) -> bool:
    """Print a row per graph, and return whether every target was met."""
    print(source)
    run_pareflow("export", source, "-o", folder)
    file, targets = folder / ONNX, TARGETS.get(source, Targets(np.inf, np.inf))
    card, original = read_card(file), Artifact("float", "onnxruntime", "fp32", file)
    ours, met = our_graphs(file, calibration, folder, targets)
    drawn = draw_from_folder(calibration, folder / "drawn", card.preprocessing, PEER_PHOTOGRAPHS)
    theirs = list(onnx_runtimes_graphs(file, drawn, folder))
    models = [original, *ours, *theirs, *nncfs_graphs(file, drawn, folder)]
    for half in float_precisions()[1:]:
        in_openvino = [each for each in models if each.key[1:] == ("openvino", "int8")]
        models += [
            Artifact(m.variant, m.runtime, f"int8+{half}", m.file, m.companions)
            for m in in_openvino
        ]
        models.append(Artifact("float", "openvino", half, file))

    classes = ClassIndex(card.class_names, card.outputs)
    crops = draw_from_folder(evaluation, folder / "crops", card.preprocessing, 50_000, classes)
    assert crops.labels, f"{evaluation} needs a folder per class"
    samples = samples_of([each for each in models if each.runtime != "tensorrt"], crops)
    exact = answers_of(original, crops)
    for model in models:
        answers = exact if model is original else answers_of(model, crops)
        hits = [each == np.array(crops.labels) for each in (exact, answers)]
        change, agreement = paired_change(*hits), 100 * np.mean(answers == exact)
        size = model.size_bytes / original.size_bytes
        print(
            f"  {' '.join(model.key):40} top-1 {hits[1].mean():6.1%}",
            "change {:+.1f} ({:+.1f} to {:+.1f})".format(*change),
            f"agreement {agreement:.1f}  size {size:.1%}",
            "speed-up {:.2f} ({:.2f} to {:.2f})".format(*speedup(samples[original], samples[model]))
            if model in samples
            else "simulated",
            sep="  ",
        )
        if model.variant == OURS and model in samples:
            met &= -change.value <= targets.points and agreement >= targets.agreement
            met &= size <= targets.size
    slower = max(speedup(samples[ours[0]], samples[each]) for each in theirs)
    print("  our time over ONNX Runtime's fastest: {:.3f} ({:.3f} to {:.3f})".format(*slower))
    return bool(met and slower.value <= targets.slower)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("evaluation", type=Path, help="a folder per class")
    parser.add_argument("--source", action="append", help="may be repeated")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the graphs")
    given = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    met = []
    for source in given.source or TARGETS:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(given.keep or scratch, Path(source.replace(":", "_")).name)
            met.append(compare(source, given.calibration, given.evaluation, folder))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
