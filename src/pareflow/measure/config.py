"""The sections that say how models are timed and scored."""

from typing import Literal

from pydantic import Field

from pareflow.backends import FLOAT_BACKENDS
from pareflow.sections import BatchSize, Device, Section, Some, Threads


class MeasureConfig(Section):
    runtimes: Some[Literal[FLOAT_BACKENDS]] = Field(  # type: ignore[valid-type]
        list(FLOAT_BACKENDS), description="For the float models"
    )
    device: Device = Field(
        "auto", description="`auto` uses a GPU where the runtime can, and `cuda` insists on one"
    )


class LatencyConfig(Section):
    batch_sizes: Some[BatchSize] = Field(
        [1, 8], description="Each up to 4,096. The first is the one that the report decides by"
    )
    threads: Threads | None = Field(
        None, description="`null` is every physical core that the process may use"
    )
    seconds: float = Field(
        2, ge=0.01, le=3600, description="Of timed runs, per model, runtime and batch size"
    )

    @property
    def batch(self) -> int:
        """The one that decides."""
        return self.batch_sizes[0]

    @property
    def brief_seconds(self) -> float:
        """For the search, which makes many timings."""
        return min(self.seconds, 0.4)
