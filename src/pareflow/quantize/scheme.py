"""How a backend's int8 graph is made. Its `int8.py` has a scheme, under the name `SCHEME`."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from importlib import import_module
from typing import ClassVar, NamedTuple, cast

from onnx import ModelProto

from pareflow.quantize.qdq import QdqGraph
from pareflow.quantize.rounding import Target


class Fusion(NamedTuple):
    """What a runtime's optimised graph holds."""

    layers: list[str]  # those that became integer kernels
    kernels: int
    conversions: int  # between int8 and float


class Scheme(ABC):
    file: ClassVar[str]
    float16_file: ClassVar[str | None] = None  # if it takes a float16 graph too
    target: ClassVar[Target | None] = None  # None is the user's choice
    rounds_outputs: ClassVar[bool] = False  # of convolutions, before their activations
    rounds_attention: ClassVar[bool] = True  # the products of two activations
    # The guard runs these in ONNX Runtime's integer kernels, and simulates the others in float.
    runs_as_is: ClassVar[tuple[Target, ...]] = ()

    @abstractmethod
    def place(self, graph: QdqGraph, layers: Collection[str]) -> None:
        """Rounds the inputs of these nodes, and whatever else the runtime needs to fuse them."""

    def fusion(self, model: ModelProto, layers: Collection[str]) -> Fusion | None:
        """None where only the host that runs the graph could tell."""
        return None

    def finished(self, model: ModelProto) -> ModelProto:
        """As its file is to hold it."""
        return model


def find_scheme(backend: str) -> Scheme:
    return cast(Scheme, import_module(f"pareflow.backends.{backend}.int8").SCHEME)
