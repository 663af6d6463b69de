"""What was done to a variant, for the report. Reading it needs no torch."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from pareflow.formats import Format

RECORD = "pruning.json"
_FORMAT = Format("pruning", 1)


@dataclass(frozen=True)
class LayerChange:
    name: str
    width_before: int
    width_after: int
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
class PruningRecord:
    layers: list[LayerChange]
    epochs: list[Epoch] = field(default_factory=list)

    @property
    def best_epoch(self) -> Epoch:
        """The one whose weights were kept."""
        return min(self.epochs, key=lambda epoch: epoch.validation_loss)

    def save(self, folder: Path) -> None:
        _FORMAT.write(folder / RECORD, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        content = _FORMAT.read(folder / RECORD)
        layers = [LayerChange(**layer) for layer in content["layers"]]
        return cls(layers, [Epoch(**epoch) for epoch in content["epochs"]])
