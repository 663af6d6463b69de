"""Latency: measuring it for a set of models, and the raw samples with their host."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from pareflow.backends.catalogue import Version
from pareflow.backends.runner import Arrays, Device, Runner
from pareflow.formats import Format
from pareflow.measure.host import Host, describe_host, usable_cores
from pareflow.measure.interleave import time_interleaved
from pareflow.measure.stopwatch import Stopwatch
from pareflow.progress import INTERVAL

logger = logging.getLogger(__name__)

TIMINGS = "timings.json"
STABLE_SPREAD = 0.1
_FORMAT = Format("timings", 1)


class Candidate(NamedTuple):
    name: str
    runner: Runner
    inputs: Arrays


@dataclass(frozen=True)
class Timing:
    name: str
    runtime: str
    precision: str
    device: str
    threads: int
    batch: int
    samples_ms: list[list[float]]  # rounds × calls
    with_transfers_ms: list[list[float]] | None = None  # on a GPU: from array to array

    @property
    def label(self) -> str:
        """Tells a variant's precisions apart. No variant's name holds a colon."""
        return self.name if self.precision == "fp32" else f"{self.name}:{self.precision}"

    @property
    def title(self) -> str:
        return f"{self.name} in {self.precision} on {self.runtime}"

    @property
    def processor(self) -> str:
        return "GPU" if self.device == "cuda" else "CPU"

    @property
    def whole_ms(self) -> list[list[float]]:
        """From an array in memory to the answer, which is how a GPU compares with a CPU."""
        return self.with_transfers_ms or self.samples_ms

    @property
    def whole_median(self) -> float:
        return float(np.median(self.whole_ms))

    @property
    def key(self) -> tuple[str, str, str]:
        return self.name, self.runtime, self.precision

    def percentile(self, rank: float) -> float:
        return float(np.percentile(self.samples_ms, rank))

    @property
    def throughput(self) -> float:
        """Photographs a second, over all the time spent, slow calls included."""
        return 1000 * self.batch / float(np.mean(self.samples_ms))

    @property
    def stable(self) -> bool:
        """Whether the middle half of the rounds' medians lies within a tenth of the median."""
        low, high = np.percentile(np.median(self.samples_ms, axis=1), [25, 75])
        return bool(high - low <= STABLE_SPREAD * self.percentile(50))


@dataclass(frozen=True)
class Timings:
    """Timings from one interleaved run. Only these can be compared with each other."""

    host: Host
    baseline: str  # the name that speed-ups are relative to
    stopwatch_overhead_ms: float
    timings: list[Timing]

    def baseline_of(self, timing: Timing) -> Timing | None:
        """The original on the same device, and in the same runtime if it ran there."""
        named = [t for t in self.timings if (t.name, t.batch) == (self.baseline, timing.batch)]
        # The first of that name is the float one.
        alike = [t for t in named if (t.device, t.precision) == (timing.device, named[0].precision)]
        return min(alike, key=lambda t: t.runtime != timing.runtime, default=None)

    def save(self, file: Path) -> None:
        _FORMAT.write(file, asdict(self), indent=None)

    @classmethod
    def load(cls, file: Path) -> Self:
        content = _FORMAT.read(file)
        timings = [Timing(**timing) for timing in content.pop("timings")]
        return cls(host=Host(**content.pop("host")), timings=timings, **content)


def is_timings(file: Path) -> bool:
    return _FORMAT.wrote(file)


def measure_latency(candidates: Sequence[Candidate], baseline: str, seconds: float) -> Timings:
    calls = [runner.prepare(inputs) for _, runner, inputs in candidates]
    on_gpu = [index for index, each in enumerate(candidates) if each.runner.device == "cuda"]
    calls += [partial(candidates[index].runner.run, candidates[index].inputs) for index in on_gpu]
    if seconds * len(calls) > INTERVAL:
        logger.info("timing %d cases, for %g s each", len(calls), seconds)
    gpu_calls = {*on_gpu, *range(len(candidates), len(calls))}
    timed = time_interleaved(calls, seconds, on_gpu=gpu_calls)
    samples = [(each * 1000).round(6).tolist() for each in timed]
    with_transfers = dict(zip(on_gpu, samples[len(candidates) :], strict=True))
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
        )
        for index, (name, runner, inputs) in enumerate(candidates)
    ]
    return Timings(describe_host(), baseline, Stopwatch().overhead * 1000, timings)


def batch_size(inputs: Arrays) -> int:
    return len(inputs[0]) if inputs and inputs[0].ndim else 1


def time_versions(
    versions: Sequence[Version],
    baseline: str,
    shape: Sequence[int],
    *,
    batch_sizes: Sequence[int],
    threads: int | None,
    device: Device,
    seconds: float,
) -> Timings:
    """Time each at every batch size, on the same seeded inputs of `shape`."""
    random, threads = np.random.default_rng(0), threads or usable_cores()
    inputs = {size: [random.standard_normal((size, *shape), np.float32)] for size in batch_sizes}
    runtimes = list(dict.fromkeys(version.runtime for version in versions))
    with ExitStack() as opened:
        runners = [
            (version.variant, opened.enter_context(version.open(threads=threads, device=device)))
            for version in sorted(versions, key=lambda version: runtimes.index(version.runtime))
        ]
        candidates = [Candidate(*runner, inputs[n]) for n in batch_sizes for runner in runners]
        return measure_latency(candidates, baseline, seconds)
