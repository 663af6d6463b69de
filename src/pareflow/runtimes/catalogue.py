"""Opening a model in the runtime that the user named."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pareflow.models.card import INT8_ONNX, ONNX
from pareflow.runtimes.runner import Device, Runner


@dataclass(frozen=True)
class ModelFiles:
    """One model, in the form that each runtime loads."""

    checkpoint: Path
    export: Path  # the folder

    def file(self, runtime: str) -> Path:
        return self.checkpoint if runtime == "torch" else self.export / ONNX

    def open(self, runtime: str, *, threads: int, device: Device) -> Runner:
        # Imported here, so that a step pays only for the runtimes that it uses.
        if runtime == "torch":
            from pareflow.runtimes.pytorch import TorchRunner

            return TorchRunner(self.file(runtime), threads=threads, device=device)
        from pareflow.runtimes.onnx_runtime import OnnxRuntimeRunner

        return OnnxRuntimeRunner(self.file(runtime), threads=threads, device=device)


@dataclass(frozen=True)
class Int8Files:
    """A quantized model. It has one runtime, whose integer kernels are the CPU's."""

    folder: Path
    runtime: ClassVar[str] = "onnxruntime"

    def file(self, runtime: str) -> Path:
        return self.folder / INT8_ONNX

    def open(self, runtime: str, *, threads: int, device: Device) -> Runner:
        from pareflow.runtimes.onnx_runtime import OnnxRuntimeRunner

        runner = OnnxRuntimeRunner(self.file(runtime), threads=threads, device="cpu")
        runner.precision = "int8"  # even if the guard kept every layer in float
        return runner
