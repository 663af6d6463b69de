"""Measuring the latency of a set of models, side by side."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from pareflow.arrays import Arrays
from pareflow.backends.registry import open_artifact
from pareflow.backends.runner import Runner
from pareflow.errors import PareflowError
from pareflow.images.synthetic import made_up
from pareflow.machine import usable_cores
from pareflow.measure.config import LatencyConfig
from pareflow.measure.host import describe_host
from pareflow.measure.interleave import time_interleaved
from pareflow.measure.stopwatch import Stopwatch
from pareflow.measure.timings import Timing, Timings, with_drift
from pareflow.models.artifact import Artifact
from pareflow.progress import INTERVAL
from pareflow.sections import Device

logger = logging.getLogger(__name__)


class Workload(NamedTuple):
    name: str
    runner: Runner
    inputs: Arrays


def measure_latency(workloads: Sequence[Workload], baseline: str, seconds: float) -> Timings:
    calls = [runner.prepare(inputs) for _, runner, inputs in workloads]
    on_gpu = [index for index, each in enumerate(workloads) if each.runner.device == "cuda"]
    calls += [partial(workloads[index].runner.run, workloads[index].inputs) for index in on_gpu]
    if seconds * len(calls) > INTERVAL:
        logger.info("timing %d cases, for %g s each", len(calls), seconds)
    gpu_calls = {*on_gpu, *range(len(workloads), len(calls))}
    timed = time_interleaved(calls, seconds, on_gpu=gpu_calls)
    samples = [(each.seconds * 1000).round(6).tolist() for each in timed]
    with_transfers = dict(zip(on_gpu, samples[len(workloads) :], strict=True))
    preempted_whole = {i: timed[len(workloads) + n].preempted for n, i in enumerate(on_gpu)}
    timings = [
        Timing(
            name=name,
            runtime=runner.runtime,
            precision=runner.precision,
            device=runner.device,
            threads=runner.threads,
            batch=batch_size(inputs),
            samples_ms=samples[index],
            with_transfers_ms=with_transfers.get(index),
            preempted=round(max(timed[index].preempted, preempted_whole.get(index, 0)), 4),
        )
        for index, (name, runner, inputs) in enumerate(workloads)
    ]
    return Timings(describe_host(), baseline, Stopwatch().overhead * 1000, with_drift(timings))


def batch_size(inputs: Arrays) -> int:
    return len(inputs[0]) if inputs and inputs[0].ndim else 1


def require_baseline(models: Sequence[Artifact], baseline: str) -> None:
    floats = [model for model in models if (model.variant, model.precision) == (baseline, "fp32")]
    if not any(model.exists for model in floats):
        raise PareflowError(
            f"Speed-ups are measured against {baseline}, and no runtime here runs it. "
            f"{floats[0].reason} Add onnxruntime to `measure.runtimes`."
        )


def time_artifacts(
    models: Sequence[Artifact],
    baseline: str,
    config: LatencyConfig,
    device: Device,
    inputs: Callable[[Artifact, int], Arrays] = lambda model, n: [made_up((n, *model.shape))],
) -> Timings:
    """Each that exists at every batch size, by default on made-up inputs of its own shape."""
    models = [model for model in models if model.exists]
    runtimes = [model.runtime for model in models]
    models = sorted(models, key=lambda model: runtimes.index(model.runtime))
    with ExitStack() as opened:
        threads = config.threads or usable_cores()
        runners = [opened.enter_context(open_artifact(each, threads, device)) for each in models]
        workloads = [
            Workload(model.variant, runner, inputs(model, batch))
            for batch in config.batch_sizes
            for model, runner in zip(models, runners, strict=True)
        ]
        return measure_latency(workloads, baseline, config.seconds)
