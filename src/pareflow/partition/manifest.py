"""`manifest.json`: the parts in running order, and how they compare with the whole."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pareflow.formats import Stored

Status = Literal["exact", "inexact", "random"]

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class PartEntry:
    file: str
    inputs: list[str]
    outputs: list[str]
    nodes: int
    size_bytes: int  # with its external data
    data_file: str | None


@dataclass(frozen=True)
class Comparison:
    """Between the chain and the whole, over every boundary and output of every sample."""

    identical: bool
    largest: float
    tensor: str | None  # where the largest is
    above_atol: int
    values: int


@dataclass(frozen=True)
class Verification:
    status: Status
    inputs: str
    atol: float
    unoptimised: Comparison
    optimised: Comparison
    notes: list[str]

    @property
    def summary(self) -> str:
        off, on = self.unoptimised, self.optimised
        exactness = "bit for bit" if off.identical else f"largest difference {off.largest:.2g}"
        return (
            f"on {self.inputs}. Optimiser off: {exactness}. On: largest difference "
            f"{on.largest:.2g}, with {on.above_atol} of {on.values} values above {self.atol:g}"
        )


@dataclass(frozen=True)
class Manifest(Stored, format="manifest", file=MANIFEST):
    source: str
    inputs: list[str]
    outputs: list[str]
    parts: list[PartEntry]
    boundary_bytes: dict[str, int]  # of each tensor that passes between parts, in the first sample
    notes: list[str]
    verification: Verification | None = None

    def __post_init__(self) -> None:
        if any(Path(name).name != name for name in self.files):
            raise ValueError("it names a part outside its own folder")

    @property
    def files(self) -> list[str]:
        """Its own comes last."""
        return [*(name for p in self.parts for name in (p.file, p.data_file) if name), MANIFEST]

    def bytes_after(self, number: int) -> int:
        """What the parts up to this one, from 0, hand to those after it."""
        made = {name for part in self.parts[: number + 1] for name in part.outputs}
        needed = {name for part in self.parts[number + 1 :] for name in part.inputs}
        return sum(self.boundary_bytes.get(name, 0) for name in made & needed)
