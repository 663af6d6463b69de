"""The interface that accuracy and latency are measured through."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from pareflow.arrays import Arrays

PROFILED_RUNS = 15


class NodeTime(NamedTuple):
    node: str
    operator: str
    ms: float


@dataclass(frozen=True)
class SelfTimed:
    """A call into another process, which returns the seconds that the work took there."""

    call: Callable[[], float]
    process: int

    def __call__(self) -> float:
        return self.call()


class Closing(ABC):
    """Use it in a `with` block."""

    @abstractmethod
    def close(self) -> None:
        """Release its memory and threads."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Runner(Closing):
    """A model loaded in one runtime, at that runtime's best."""

    runtime: str
    precision = "fp32"
    device: str  # the one in use: `cpu` or `cuda`
    threads: int
    input_names: Sequence[str] = ()  # in the order of `run`, if the runtime tells them

    @abstractmethod
    def run(self, inputs: Arrays) -> list[NDArray[Any]]:
        """The outputs, in arrays that no later call overwrites."""

    def prepare(self, inputs: Arrays) -> Callable[[], object]:
        """The call to time: inputs already on the device, and it returns when the work is done."""
        return partial(self.run, inputs)

    def profile(self, inputs: Arrays) -> list[NodeTime]:
        """Of one run. Empty if the runtime does not tell."""
        return []
