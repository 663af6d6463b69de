"""The interface that accuracy and latency are measured through."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from numpy.typing import NDArray

Arrays = Sequence[NDArray[Any]]
Device = Literal["auto", "cpu", "cuda"]


@dataclass(frozen=True)
class SelfTimed:
    """A call into another process, which returns the seconds that the work took there."""

    call: Callable[[], float]

    def __call__(self) -> float:
        return self.call()


class Runner(ABC):
    """A model loaded in one runtime, at that runtime's best. Use it in a `with` block."""

    runtime: str
    precision = "fp32"
    device: str  # the one in use: `cpu` or `cuda`
    threads: int

    @abstractmethod
    def run(self, inputs: Arrays) -> list[NDArray[Any]]:
        """The outputs, in arrays that no later call overwrites."""

    @abstractmethod
    def prepare(self, inputs: Arrays) -> Callable[[], object]:
        """The call to time: inputs already on the device, and it returns when the work is done."""

    @abstractmethod
    def close(self) -> None:
        """Release the model's memory and threads."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
