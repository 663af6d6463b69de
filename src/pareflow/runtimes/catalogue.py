"""Opening a model in the runtime that the user named."""

from dataclasses import dataclass
from pathlib import Path

from pareflow.models.card import ONNX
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
