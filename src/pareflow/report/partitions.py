"""The splits that the report draws."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from pareflow.measure.latency import TIMINGS, Timings
from pareflow.partition.manifest import MANIFEST, Manifest


@dataclass(frozen=True)
class Split:
    folder: Path
    manifest: Manifest
    whole_ms: float
    parts_ms: list[float]


@dataclass(frozen=True)
class PlanResults:
    splits: dict[str, Split] = field(default_factory=dict)  # by variant

    @classmethod
    def load(cls, parts: Path, timings: Path, variants: list[str]) -> Self:
        """Both folders hold a folder per variant."""
        splits = {}
        for name in (name for name in variants if (parts / name).exists()):
            whole, *each = (
                t.percentile(50) for t in Timings.load(timings / name / TIMINGS).timings
            )
            splits[name] = Split(parts / name, Manifest.load(parts / name / MANIFEST), whole, each)
        return cls(splits=splits)
