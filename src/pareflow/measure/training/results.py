"""What the training benchmark was asked to do, and what it measured. Needs no torch."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from pareflow.formats import Stored
from pareflow.measure.host import Host
from pareflow.measure.preemption import TOLERATED_WAIT
from pareflow.measure.training.config import TrainingConfig

OK = "ok"


class Run(NamedTuple):
    """The parts of one step, in milliseconds."""

    forward: float  # with the loss
    backward: float
    update: float

    @property
    def total(self) -> float:
        return sum(self)


class Spread(NamedTuple):
    min: float
    mean: float
    max: float

    @classmethod
    def of(cls, runs: list[Run], part: str) -> Self:
        values = [getattr(run, part) for run in runs]
        return cls(min(values), float(np.mean(values)), max(values))


class LayerTime(NamedTuple):
    name: str
    shape: str
    kernel: str
    forward_ms: float
    backward_ms: float


@dataclass(frozen=True)
class Case:
    """One that could not be measured has a `status` that says why, and no measurements."""

    variant: str
    convolution: str
    batch: int
    params: int
    status: str = OK
    warmups: int = 0
    profiles: list[list[Run]] = field(default_factory=list)
    peak_bytes: int = 0
    layers: list[LayerTime] = field(default_factory=list)
    waited: float = 0  # the share of its profiles for which other work had one of its cores

    @property
    def stable(self) -> bool:
        return self.waited <= TOLERATED_WAIT

    @property
    def runs(self) -> list[Run]:
        return [run for profile in self.profiles for run in profile]

    @property
    def kernels(self) -> list[str]:
        return list(dict.fromkeys(layer.kernel for layer in self.layers))

    def spread(self, part: str) -> Spread:
        return Spread.of(self.runs, part)


@dataclass(frozen=True)
class TrainingResults(Stored, format="training", file="training.json"):
    started: str  # local time, in ISO 8601
    host: Host
    device: str
    threads: int
    protocol: TrainingConfig  # as it was run, with nothing left to a default
    baseline: str
    cases: list[Case]

    INDENT = None
