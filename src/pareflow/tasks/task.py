"""What a model's outputs mean."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pareflow.arrays import Array, Arrays
from pareflow.images.classes import ClassIndex
from pareflow.tasks.quality import Hits, Quality

if TYPE_CHECKING:
    from torch import Tensor

# From a student's outputs, its teacher's and perhaps the labels, the loss on each photograph.
DistillationLoss = Callable[["Tensor", "Tensor", "Tensor | None"], "Tensor"]


class LossEstimate(NamedTuple):
    """In points, without labels."""

    loss: float
    steady_loss: float  # from no count of rare events, and so fit to rank by
    agreement: float | None  # in percent; None if the output cannot be class scores


class Task(ABC):
    @abstractmethod
    def labeller(self, outputs: int, names: Sequence[str], listed: str | Path | None) -> ClassIndex:
        """What reads a folder's labels. `names` are the model's own, and `listed` the user's."""

    @abstractmethod
    def decode(self, outputs: Arrays) -> Array:
        """A batch's predictions, with a row per photograph."""

    @abstractmethod
    def describe(self, prediction: Array, names: Sequence[str]) -> str:
        """One of those rows, in a few words."""

    @abstractmethod
    def quality(self, predictions: Array, original: Array, labels: Sequence[int] | None) -> Quality:
        """Its metrics, each with a paired interval."""

    @abstractmethod
    def chance(self, outputs: int) -> float:
        """What guessing scores, in percent."""

    @abstractmethod
    def estimate_loss(self, expected: Array, actual: Array) -> LossEstimate:
        """Of one output, with a row per photograph, from the float model's."""

    @abstractmethod
    def forecast_loss(self, expected: Array, actual: Array, labels: Sequence[int] | None) -> float:
        """The points that a distilled model loses, whose changes are not all harm."""

    @abstractmethod
    def loss_at_agreement(self, expected: Array, agreement: float) -> float:
        """What `estimate_loss` would make of a model that agrees on that many percent."""

    @abstractmethod
    def distillation_loss(self, sample: "Tensor") -> DistillationLoss:
        """`sample` is the teacher's output for some photographs."""

    @abstractmethod
    def fisher_probe(self, output: "Tensor", noise: "Tensor") -> "Tensor":
        """A number whose gradient has the Fisher information as its covariance, over `noise`."""

    def agrees(self, outputs: Arrays, original: Arrays) -> Hits:
        return self.quality(self.decode(outputs), self.decode(original), None).agrees
