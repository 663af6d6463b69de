"""Measuring one case: as much of the protocol as its time allows."""

import math
import os
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from statistics import median
from typing import TypeVar

from pareflow.measure.preemption import RunQueue, thread_statistics
from pareflow.measure.stopwatch import Stopwatch
from pareflow.measure.training.layers import time_layers
from pareflow.measure.training.results import Case, LayerTime, Run
from pareflow.measure.training.step import TrainingStep

FEWEST_STEPS = 3  # one to warm up and find the peak memory, one timed, and one for the layers
_WARM_UP_SHARE, _LAYERS_SHARE = 0.2, 0.1  # of a time that is too short for everything

T = TypeVar("T")


class Trial:
    """Makes the first step at once, which finds the peak memory."""

    def __init__(self, step: TrainingStep) -> None:
        self._step, self._watch = step, step.new_watch()
        self.step_seconds = 0.0  # as last seen
        (self.peak_bytes,) = self._spend(step.peak_bytes)

    def pilot(self) -> None:
        """Enough for a forecast: that step again, since the very first is slow."""
        (self.peak_bytes,) = self._spend(self._step.peak_bytes)

    def turns(self, case: Case) -> Generator[None, None, Case]:
        """Pauses after the warm-up and after each profile, so that other trials can have a turn."""
        asked, allowed = self._step.config, self._step.config.max_seconds or math.inf
        if asked.cuda_graphs:
            self._step.capture_graphs()
        share = max(asked.warmups / (asked.warmups + asked.profiles * asked.runs), _WARM_UP_SHARE)
        warmups = 1
        while warmups < asked.warmups and self._fits(1, share * allowed):
            self._spend(self._step.run)
            warmups += 1
        if not self._fits(FEWEST_STEPS - 1, allowed):
            reason = f"does not fit in {allowed:g} s: a step took {self.step_seconds:.2g} s"
            return replace(case, status=reason)
        for_layers = min(asked.profiles * self.step_seconds, _LAYERS_SHARE * allowed)
        for_profiles = allowed - max(for_layers, self.step_seconds) - self._watch.elapsed
        runs = int(min(max(for_profiles / self.step_seconds / asked.profiles, 1), asked.runs))
        yield

        profiles: list[list[Run]] = []
        waited, in_profiles = 0.0, Stopwatch()
        for _ in range(asked.profiles):
            if not profiles or self._fits(runs + 1, allowed):
                with RunQueue(thread_statistics(os.getpid())) as queue, in_profiles:
                    profiles.append(self._spend(self._step.run, runs))
                    waited += queue.waited()
            yield

        passes: list[list[LayerTime]] = []
        while not passes or (len(passes) < asked.profiles and self._fits(1, allowed)):
            passes += self._spend(partial(time_layers, self._step))
        case = replace(case, warmups=warmups, profiles=profiles, layers=_medians(passes))
        return replace(
            case, peak_bytes=self.peak_bytes, waited=round(waited / in_profiles.elapsed, 4)
        )

    def _fits(self, steps: int, seconds: float) -> bool:
        return self._watch.elapsed + steps * self.step_seconds <= seconds

    def _spend(self, step: Callable[[], T], count: int = 1) -> list[T]:
        with self._watch:
            results = [step() for _ in range(count)]
            self.step_seconds = self._watch.lap() / count
        return results


def _medians(passes: list[list[LayerTime]]) -> list[LayerTime]:
    by_name: dict[str, list[LayerTime]] = {}
    for layers in passes:  # by name, as stochastic depth may skip a layer in some passes
        for layer in layers:
            by_name.setdefault(layer.name, []).append(layer)
    return [
        times[0]._replace(
            forward_ms=round(median(time.forward_ms for time in times), 4),
            backward_ms=round(median(time.backward_ms for time in times), 4),
        )
        for times in by_name.values()
    ]
