"""Timing the parts of a split model, each on what the parts before it give."""

from contextlib import ExitStack
from pathlib import Path

from pareflow.backends.registry import open_artifact
from pareflow.machine import usable_cores
from pareflow.measure.files import declared_inputs, made_up_for
from pareflow.measure.latency import Workload, measure_latency
from pareflow.measure.timings import Timings
from pareflow.models.artifact import onnx_artifact
from pareflow.partition.manifest import Manifest

WHOLE = "whole"


def time_parts(model: Path, folder: Path, *, threads: int | None, seconds: float) -> Timings:
    """On the CPU, at batch 1. The whole comes first, and then the parts in order."""
    parts, threads = Manifest.load(folder).parts, threads or usable_cores()
    given = made_up_for(model, declared_inputs(model), 1, {})
    with ExitStack() as opened:
        whole, *runners = (
            opened.enter_context(open_artifact(onnx_artifact(file), threads, "cpu"))
            for file in (model, *(folder / part.file for part in parts))
        )
        values = dict(zip(whole.input_names, given, strict=True))
        workloads = [Workload(WHOLE, whole, given)]
        for part, runner in zip(parts, runners, strict=True):
            inputs = [values[name] for name in runner.input_names]
            values |= zip(part.outputs, runner.run(inputs), strict=True)
            workloads.append(Workload(part.file, runner, inputs))
        return measure_latency(workloads, WHOLE, seconds)
