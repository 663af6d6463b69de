"""Measuring one case: as much of the protocol as its time allows."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import median

from pareflow.measure.stopwatch import Stopwatch
from pareflow.measure.training.config import TrainingConfig
from pareflow.measure.training.layers import time_layers
from pareflow.measure.training.results import Case, LayerTime, Run
from pareflow.measure.training.step import TrainingStep

FEWEST_STEPS = 3  # one to warm up and find the peak memory, one timed, and one for the layers
_WARM_UP_SHARE, _LAYERS_SHARE = 0.2, 0.1  # of a time that is too short for everything


class Trial:
    """Call `warm_up`, then `profile` in turn with other trials, then `finish`."""

    def __init__(self, step: TrainingStep, protocol: TrainingConfig, watch: Stopwatch) -> None:
        self._step, self._protocol, self._watch = step, protocol, watch
        self._allowed = protocol.max_seconds or math.inf
        self._warmups = self._runs = 0
        self._profiles: list[list[Run]] = []
        self.peak_bytes = 0
        self.step_seconds = 0.0  # as last seen

    def first_step(self) -> None:
        with self._spending(steps=1):
            self.peak_bytes = self._step.peak_bytes()
        self._warmups = 1

    def warm_up(self) -> bool:
        """Whether that left the time for a measurement."""
        asked = self._protocol
        if asked.cuda_graphs:
            self._step.capture_graphs()
        share = max(asked.warmups / (asked.warmups + asked.profiles * asked.runs), _WARM_UP_SHARE)
        while self._warmups < asked.warmups and self._fits(1, share * self._allowed):
            with self._spending(steps=1):
                self._step.run()
            self._warmups += 1
        steps = (self._for_profiles() - self._watch.elapsed) / self.step_seconds
        self._runs = int(min(max(steps / asked.profiles, 1), asked.runs))
        return self._fits(FEWEST_STEPS - 1, self._allowed)

    def profile(self) -> None:
        if not self._profiles or self._fits(self._runs, self._allowed - self.step_seconds):
            with self._spending(self._runs):
                self._profiles.append([self._step.run() for _ in range(self._runs)])

    def finish(self, case: Case) -> Case:
        passes: list[list[LayerTime]] = []
        while not passes or (
            len(passes) < self._protocol.profiles and self._fits(1, self._allowed)
        ):
            with self._spending(steps=1):
                passes.append(time_layers(self._step))
        return replace(
            case,
            warmups=self._warmups,
            profiles=self._profiles,
            peak_bytes=self.peak_bytes,
            layers=_medians(passes),
        )

    def _for_profiles(self) -> float:
        layers = min(self._protocol.profiles * self.step_seconds, _LAYERS_SHARE * self._allowed)
        return self._allowed - max(layers, self.step_seconds)

    def _fits(self, steps: int, seconds: float) -> bool:
        return self._watch.elapsed + steps * self.step_seconds <= seconds

    @contextmanager
    def _spending(self, steps: int) -> Iterator[None]:
        with self._watch:
            yield
            self.step_seconds = self._watch.lap() / steps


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
