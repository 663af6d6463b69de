"""What quantization did to each layer, and what the guard found."""

from dataclasses import dataclass, field
from typing import Any

from pareflow.formats import Stored


@dataclass(frozen=True)
class LayerRecord:
    name: str
    macs: int
    in_float: str | None  # why, or None for a layer in int8
    error: float | None  # of its output when it alone is rounded, as a share, by root mean square
    sensitivity: float | None  # the points lost when it alone is rounded, if the guard had to ask


@dataclass(frozen=True)
class GraphRecord:
    target: str
    loss: float
    unguarded_loss: float
    agreement: float | None
    balanced: bool
    # Counted in ONNX Runtime's optimised graph, and so None for TensorRT's.
    integer_kernels: int | None
    conversions: int | None
    layers: list[LayerRecord]

    @property
    def int8_share(self) -> float:
        """Of the MACs."""
        in_int8 = sum(layer.macs for layer in self.layers if not layer.in_float)
        return in_int8 / (sum(layer.macs for layer in self.layers) or 1)

    @property
    def in_float(self) -> list[str]:
        return [layer.name for layer in self.layers if layer.in_float]


@dataclass(frozen=True)
class Quantization(Stored, format="quantization", file="quantization.json", version=2):
    max_loss: float | None
    photographs: int  # set aside for the guard
    graphs: dict[str, GraphRecord]  # by backend
    files: dict[str, str]  # the SHA-256 of each that was written with this record
    model_sha256: str  # of the float model
    fp16_loss: float | None = None  # None where no backend takes a float16 graph
    fp16_in_float32: list[str] = field(default_factory=list)

    @classmethod
    def upgraded(cls, content: dict[str, Any], version: int) -> dict[str, Any]:
        graphs = {name: content.pop(name, None) for name in ("onnxruntime", "tensorrt")}
        return content | {"graphs": graphs}

    @property
    def fp16_is_unfit(self) -> bool:
        return (self.fp16_loss or 0) > max(self.max_loss or 0, 1)
