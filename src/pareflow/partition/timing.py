"""Timing the parts of a split model, each on what the parts before it give."""

from contextlib import ExitStack
from pathlib import Path

from pareflow.backends.onnxruntime.backend import OnnxRuntimeRunner
from pareflow.measure.host import usable_cores
from pareflow.measure.latency import Candidate, Timings, measure_latency
from pareflow.partition.manifest import MANIFEST, Manifest

WHOLE = "whole"


def time_parts(model: Path, folder: Path, *, threads: int | None, seconds: float) -> Timings:
    """On the CPU, at batch 1. The whole comes first, and then the parts in order."""
    parts, threads = Manifest.load(folder / MANIFEST).parts, threads or usable_cores()
    with ExitStack() as opened:
        whole, *runners = (
            opened.enter_context(OnnxRuntimeRunner(file, threads=threads, device="cpu"))
            for file in (model, *(folder / part.file for part in parts))
        )
        candidates = [Candidate(WHOLE, whole, whole.random_inputs(1, {}))]
        values = dict(zip(whole.input_names, candidates[0].inputs, strict=True))
        for part, runner in zip(parts, runners, strict=True):
            inputs = [values[name] for name in runner.input_names]
            values |= zip(part.outputs, runner.run(inputs), strict=True)
            candidates.append(Candidate(part.file, runner, inputs))
        return measure_latency(candidates, WHOLE, seconds)
