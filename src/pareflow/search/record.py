"""What the search has tried. It resumes from this, and the report shows it."""

from dataclasses import dataclass, field

from pareflow.formats import Stored
from pareflow.models.artifact import Artifact


@dataclass(frozen=True)
class Move:
    """The next variant to make."""

    start: str  # the variant to make it from
    speedup: float  # over the unchanged model, by the times of their kernels
    only_trains: bool = False


@dataclass(frozen=True)
class Variant:
    """A float model. Every figure counts the variants that it was made from too."""

    name: str
    size: tuple[int, int]
    start: str = ""
    speedup: float = 1  # these two by the times of its kernels
    speedup_by_size: float = 1
    macs: float = 1  # as a share of the original's
    kept_tokens: float = 1
    loss: float = 0  # a forecast, in points
    recovered: float = 0  # of that forecast, by distillation
    training_minutes: float = 0

    @property
    def description(self) -> str:
        if not self.start:
            return "the original"
        parts = ["{}×{}".format(*self.size), f"{self.macs:.0%} of the MACs"]
        parts += [f"{self.kept_tokens:.0%} of the tokens at each merge"] * (self.kept_tokens < 1)
        parts += [f"distilled for {self.training_minutes:.1f} min"] * bool(self.training_minutes)
        return ", ".join(parts)


@dataclass(frozen=True)
class Attempt:
    """A variant in one runtime and precision, as it did on the calibration photographs."""

    model: Artifact  # with its path from the search's folder
    speedup: float  # over the original in ONNX Runtime
    stable: bool
    loss: float  # a forecast, in points: the variant's own, and that of rounding
    risk: float
    agreement: float
    in_float: list[str] = field(default_factory=list)  # regions that are faster so

    @property
    def title(self) -> str:
        return f"{self.model.variant} in {self.model.precision} on {self.model.runtime}"


@dataclass
class SearchRecord(Stored, format="search", file="search.json"):
    max_loss: float
    photographs: int  # set aside for the forecasts
    variants: list[Variant]  # the first is the unchanged model
    attempts: list[Attempt] = field(default_factory=list)
    finalists: list[tuple[str, str, str]] = field(default_factory=list)  # safest first
    notes: list[str] = field(default_factory=list)  # on what could not be tried
    seconds: float = 0
    # The rest is for resuming.
    quantized: list[str] = field(default_factory=list)  # variants that have had their turn
    fruitless: list[float] = field(default_factory=list)  # speed-ups that gave no new variant
    under_way: Move | None = None
    draft: Variant | None = None  # what that has made, before any training
    draft_minutes: float | None = None  # of its training
    durations: dict[str, float] = field(default_factory=dict)  # of each kind of work, last time

    @property
    def unquantized(self) -> list[Variant]:
        return [each for each in self.variants if each.name not in self.quantized]

    def variant(self, name: str) -> Variant:
        return next(each for each in self.variants if each.name == name)

    def attempts_of(self, variant: str) -> list[Attempt]:
        """Fastest first."""
        own = (each for each in self.attempts if each.model.variant == variant)
        return sorted(own, key=lambda each: -each.speedup)
