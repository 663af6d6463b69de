"""The timing loop: warm everything up, then take turns, so that drift falls on all alike."""

import gc
import math
import time
from collections.abc import Callable, Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from pareflow.backends.runner import SelfTimed
from pareflow.denormals import denormals_flushed
from pareflow.measure.stopwatch import Stopwatch

ROUNDS = 20
_MAX_CALLS_PER_ROUND = 10_000  # every sample is stored
_WARM_UP_CALLS = 5  # TorchScript and cuDNN tune themselves during the first few
_LEAD_IN = 0.2  # untimed calls at the start of a turn, as a share of the timed ones
GPU_WARM_UP = 0.2  # seconds of work, for clocks that dropped while the GPU was idle
_GPU_IDLE = 0.02


@denormals_flushed()
def time_interleaved(
    calls: Sequence[Callable[[], object]],
    seconds: float,
    clock: Callable[[], float] = time.perf_counter,
    on_gpu: Collection[int] = (),
) -> list[NDArray[np.float64]]:
    """Time each call for about `seconds`. Returns rounds × calls of seconds for each.

    `on_gpu` has the indices of those that use one.
    """
    watch, gpu_last_used = Stopwatch(clock=clock), -math.inf

    def time_once(call: Callable[[], object]) -> float:
        if isinstance(call, SelfTimed):
            return call()
        watch.restart()
        call()
        return watch.stop()

    counts = []
    for call in calls:
        _wait_for_idle_threads()
        warm_up: list[float] = []
        while len(warm_up) < _WARM_UP_CALLS or sum(warm_up) < seconds / 10:
            warm_up.append(time_once(call))
        counts.append(min(max(round(seconds / ROUNDS / min(warm_up)), 1), _MAX_CALLS_PER_ROUND))

    samples = [np.empty((ROUNDS, count)) for count in counts]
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
                for _ in range(max(round(counts[index] * _LEAD_IN), 1)):
                    calls[index]()
                samples[index][round_] = [time_once(calls[index]) for _ in range(counts[index])]
                if index in on_gpu:
                    gpu_last_used = clock()
    finally:
        gc.enable()
    return samples


def _wait_for_idle_threads() -> None:
    """Runtimes keep threads spinning after a call, on the cores that the next one needs."""
    pause = 0.005
    for _ in range(100):
        used = time.process_time()
        time.sleep(pause)
        if time.process_time() - used < pause / 10:
            return
