"""The timing loop: warm everything up, then take turns, so that drift falls on all alike."""

import gc
import math
import os
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pareflow.backends.runner import SelfTimed
from pareflow.denormals import denormals_flushed
from pareflow.measure.preemption import TOLERATED_WAIT, RunQueue, thread_statistics
from pareflow.measure.stopwatch import Stopwatch

ROUNDS = 20
_MAX_CALLS_PER_ROUND = 10_000  # every sample is stored
_WARM_UP_CALLS = 5  # TorchScript and cuDNN tune themselves during the first few
_LEAD_IN = 0.2  # untimed calls at the start of a turn, as a share of the timed ones
_NEEDS_NO_LEAD_IN = 0.1  # seconds a call, beside which cold caches cost nothing
GPU_WARM_UP = 0.2  # seconds of work, for clocks that dropped while the GPU was idle
_GPU_IDLE = 0.02
_TRIES = 3  # for each sample


class Samples(NamedTuple):
    seconds: NDArray[np.float64]  # rounds × calls
    preempted: float  # the share of them that lost a core, as did their repeats


@denormals_flushed()
def time_interleaved(
    calls: Sequence[Callable[[], object]],
    seconds: float,
    clock: Callable[[], float] = time.perf_counter,
    on_gpu: Collection[int] = (),
) -> list[Samples]:
    """Time each call for about `seconds`. `on_gpu` has the indices of those that use one."""
    watch, gpu_last_used = Stopwatch(clock=clock), -math.inf

    def time_once(call: Callable[[], object]) -> float:
        if isinstance(call, SelfTimed):
            return call()
        watch.restart()
        call()
        return watch.stop()

    counts, lead_ins, threads = [], [], []
    for call in calls:
        process = call.process if isinstance(call, SelfTimed) else os.getpid()
        quickest, working = _warm_up(partial(time_once, call), seconds / 10, process)
        counts.append(min(max(round(seconds / ROUNDS / quickest), 1), _MAX_CALLS_PER_ROUND))
        lead_ins.append(max(round(counts[-1] * _LEAD_IN), int(quickest < _NEEDS_NO_LEAD_IN)))
        threads.append(working)

    samples, preempted = [np.empty((ROUNDS, count)) for count in counts], [0] * len(calls)
    order = np.random.default_rng(0)
    gc.collect()
    gc.disable()
    try:
        for round_ in range(ROUNDS):
            for index in order.permutation(len(calls)):
                _wait_for_idle_threads()
                if index in on_gpu and (now := clock()) - gpu_last_used > _GPU_IDLE:
                    while clock() - now < GPU_WARM_UP:
                        calls[index]()
                # The previous turn took the caches, and this one's threads have gone to sleep.
                for _ in range(lead_ins[index]):
                    calls[index]()
                with RunQueue(threads[index]) as queue:
                    timed = partial(time_once, calls[index])
                    samples[index][round_], spoilt = take_turn(timed, counts[index], queue.waited)
                preempted[index] += spoilt
                if index in on_gpu:
                    gpu_last_used = clock()
    finally:
        gc.enable()
    return [Samples(each, n / each.size) for each, n in zip(samples, preempted, strict=True)]


def take_turn(
    timed: Callable[[], float], count: int, waited: Callable[[], float]
) -> tuple[list[float], int]:
    """`count` times, and how many of them had to be taken from calls that were preempted."""
    clean: list[float] = []
    spoilt: list[float] = []
    while len(clean) < count and len(clean) + len(spoilt) < _TRIES * count:
        seconds, wait = timed(), waited()
        if wait <= TOLERATED_WAIT * seconds:
            clean.append(seconds)
            continue
        # A wait is told when it ends, and the other threads may have finished calls meanwhile.
        spoilt.append(seconds)
        while (wait := wait - spoilt[-1]) > 0 and clean:
            spoilt.append(clean.pop())
    lacking = count - len(clean)
    return clean + sorted(spoilt)[:lacking], lacking


def _warm_up(timed: Callable[[], float], seconds: float, process: int) -> tuple[float, list[Path]]:
    """The quickest call's time, and the statistics of the threads that took part."""
    _wait_for_idle_threads()
    before, times = thread_statistics(process), list[float]()
    while len(times) < _WARM_UP_CALLS or sum(times) < seconds:
        times.append(timed())
    _wait_for_idle_threads()  # a thread's statistics lag while it runs
    after = thread_statistics(process)
    return min(times), [file for file in after if after[file] != before.get(file)]


def _wait_for_idle_threads() -> None:
    """Runtimes keep threads spinning after a call, on the cores that the next one needs."""
    pause = 0.005
    for _ in range(100):
        used = time.process_time()
        time.sleep(pause)
        if time.process_time() - used < pause / 10:
            return
