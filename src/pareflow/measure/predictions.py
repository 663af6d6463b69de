"""What models predict for each evaluation photograph. Scores are worked out from this later."""

from dataclasses import dataclass, field
from typing import Any

from pareflow.formats import Stored
from pareflow.models.artifact import Artifact


@dataclass(frozen=True)
class Predicted(Artifact):
    ranking: list[Any] = field(default_factory=list)  # a row per photograph, as its task decodes it
    risk: float = 0  # how far it is from the original, on calibration photographs set aside
    test_output: list[float] = field(default_factory=list)  # for the made-up test picture


@dataclass(frozen=True)
class Predictions(Stored, format="predictions", file="predictions.json"):
    versions: list[Predicted]  # with those that are absent

    INDENT = None
