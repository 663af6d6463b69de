"""The `search` section, and what the search takes from the others."""

from typing import NamedTuple

from pydantic import Field

from pareflow.sections import Device, Section

PREFIX = "search-"  # of the variants that it makes, which are numbered


class SearchConfig(Section):
    minutes: float = Field(15, ge=0, le=100_000, description="How long to search; 0 turns it off")
    half_precision: bool = Field(True, description="Whether it may use bf16 and fp16")
    int8: bool = Field(True, description="Whether it may quantize")
    resize: bool = Field(True, description="Whether it may give the model a smaller input")
    prune: bool = Field(
        True, description="Whether it may remove channels, ranks, blocks and a transformer's tokens"
    )
    distil: bool = Field(True, description="Whether it may train a model that it has shrunk")

    def is_off(self) -> bool:
        return not self.minutes

    def is_timed(self) -> bool:
        return not self.is_off()


class Goal(NamedTuple):
    """Where the model is to run, and what it may lose."""

    max_loss: float
    batch: int
    threads: int | None
    runtimes: list[str]
    device: Device
    seconds: float  # for each timing
    min_agreement: float | None = None  # which decides instead, if no labels will judge it
    engines: bool = True  # whether TensorRT may be used on a GPU


def is_searched(variant: str) -> bool:
    return variant.startswith(PREFIX) and variant.removeprefix(PREFIX).isdecimal()
