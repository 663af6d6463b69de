"""What the training benchmark was asked to do, and what it measured. Needs no torch."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from pareflow.formats import Format
from pareflow.measure.host import Host

IM2COL, INT8, NATIVE = "im2col", "im2col-int8", "native"
OK = "ok"
_FILE = "training.json"
_FORMAT = Format("training", 1)


@dataclass(frozen=True)
class Protocol:
    """The `training` section of the parameters."""

    batch_sizes: list[int] = field(default_factory=lambda: [1, 5, 10, 100])
    profiles: int = 5
    runs: int = 100
    warmups: int = 20
    max_seconds: float | None = 5
    quantize: bool = False
    native: bool = True
    image_size: int | list[int] | None = None
    classes: int | None = None
    learning_rate: float = 0.01
    momentum: float = 0.9
    seed: int = 0
    mixed_precision: bool = False
    cuda_graphs: bool = False

    @property
    def convolutions(self) -> list[str]:
        return [IM2COL, *[INT8] * self.quantize, *[NATIVE] * self.native]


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

    @property
    def runs(self) -> list[Run]:
        return [run for profile in self.profiles for run in profile]

    @property
    def kernels(self) -> list[str]:
        return list(dict.fromkeys(layer.kernel for layer in self.layers))

    def spread(self, part: str) -> Spread:
        return Spread.of(self.runs, part)


@dataclass(frozen=True)
class TrainingResults:
    started: str  # local time, in ISO 8601
    host: Host
    device: str
    threads: int
    protocol: Protocol  # as it was run, with nothing left to a default
    baseline: str
    cases: list[Case]

    def baseline_of(self, case: Case) -> Case:
        key = (self.baseline, case.convolution, case.batch)
        return next(c for c in self.cases if (c.variant, c.convolution, c.batch) == key)

    def save(self, folder: Path) -> None:
        _FORMAT.write(folder / _FILE, asdict(self), indent=None)

    @classmethod
    def load(cls, folder: Path) -> Self:
        content = _FORMAT.read(folder / _FILE)
        for case in content["cases"]:
            case["profiles"] = [[Run(*run) for run in profile] for profile in case["profiles"]]
            case["layers"] = [LayerTime(*layer) for layer in case["layers"]]
        return cls(
            host=Host(**content.pop("host")),
            protocol=Protocol(**content.pop("protocol")),
            cases=[Case(**case) for case in content.pop("cases")],
            **content,
        )
