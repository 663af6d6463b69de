"""What was done to a variant, for the report. Reading it needs no torch."""

from dataclasses import dataclass, field

from pareflow.formats import Stored


@dataclass(frozen=True)
class LayerChange:
    name: str
    width_before: int
    width_after: int  # 0 in a block that was dropped
    form: str | None  # these two, if it was factored
    rank: int | None
    sensitivity: float | None  # measured only where photographs were used
    stuck: bool  # left intact because it cannot be shrunk


@dataclass(frozen=True)
class Epoch:
    """Epoch 0 is the model before any training."""

    epoch: int
    seconds: float
    learning_rate: float
    training_loss: float | None
    validation_loss: float
    validation_agreement: float


@dataclass(frozen=True)
class PruningRecord(Stored, format="pruning", file="pruning.json"):
    layers: list[LayerChange]
    epochs: list[Epoch] = field(default_factory=list)
    size: tuple[int, int] | None = None  # of its input, if that is not the original's
    kept_tokens: float = 1  # at each merge

    @property
    def best_epoch(self) -> Epoch:
        return best_of(self.epochs)


def best_of(epochs: list[Epoch]) -> Epoch:
    """The one whose weights are kept."""
    return min(epochs, key=lambda epoch: epoch.validation_loss)
