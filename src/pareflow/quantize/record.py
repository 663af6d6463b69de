"""What quantization did to each layer, and what the guard found."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from pareflow.formats import Format, listed_in

RECORD = "quantization.json"
INT8_TENSORRT, FP16_TENSORRT = "model.int8.tensorrt.onnx", "model.fp16.tensorrt.onnx"
_FORMAT = Format("quantization", 1)
was_written_by_us = listed_in(RECORD, _FORMAT)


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

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> Self:
        return cls(layers=[LayerRecord(**layer) for layer in values.pop("layers")], **values)


@dataclass(frozen=True)
class Quantization:
    max_loss: float | None
    photographs: int  # set aside for the guard
    onnxruntime: GraphRecord
    tensorrt: GraphRecord
    fp16_loss: float
    fp16_in_float32: list[str]
    files: dict[str, str]  # the SHA-256 of each that was written with this record
    model_sha256: str  # of the float model

    @property
    def fp16_is_unfit(self) -> bool:
        return self.fp16_loss > max(self.max_loss or 0, 1)

    def save(self, folder: Path) -> None:
        _FORMAT.write(folder / RECORD, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        with _FORMAT.reading(folder / RECORD) as content:
            for key in ("onnxruntime", "tensorrt"):
                content[key] = GraphRecord.from_json(content[key])
            return cls(**content)
