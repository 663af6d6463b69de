"""The splits that the report draws."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pareflow.measure.timings import Timings
from pareflow.partition.manifest import Manifest


@dataclass(frozen=True)
class Split:
    folder: Path
    manifest: Manifest
    whole_ms: float
    parts_ms: list[float]

    @classmethod
    def load(cls, parts: Path, timings: Path) -> Self:
        whole, *each = (t.percentile(50) for t in Timings.load(timings).timings)
        return cls(parts, Manifest.load(parts), whole, each)
