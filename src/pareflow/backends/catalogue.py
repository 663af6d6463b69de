"""The versions of a model that a folder holds, and opening each in its runtime."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pareflow.backends.paddle.record import FLOAT, INT8, RECORD, PaddleFiles
from pareflow.backends.runner import Device, Runner
from pareflow.backends.tensorrt.record import EngineRecord, engines_in, record_of
from pareflow.models.card import DESCRIPTION, INT8_ONNX, ONNX, TENSORS, why_no_module


@dataclass(frozen=True)
class Version:
    """One variant in one runtime and precision."""

    variant: str
    runtime: str
    precision: str
    file: Path

    @property
    def key(self) -> tuple[str, str, str]:
        return self.variant, self.runtime, self.precision

    @property
    def size_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files if file.suffix != ".json")

    @property
    def files(self) -> list[Path]:
        """All that it needs in order to run."""
        if self.runtime == "torch":
            return [self.file / TENSORS, self.file / DESCRIPTION]
        if self.runtime == "paddle":
            record = [self.file.with_name(RECORD)] if self.precision == "int8" else []
            return [*PaddleFiles.of(self.file), *record]
        return [self.file, record_of(self.file)] if self.runtime == "tensorrt" else [self.file]

    def open(self, *, threads: int, device: Device, trust: bool = False) -> Runner:
        # Imported here, so that a step pays only for the runtimes that it uses.
        if self.runtime == "torch":
            from pareflow.backends.torch.backend import TorchRunner

            return TorchRunner(
                self.file, threads=threads, device=device, precision=self.precision, trust=trust
            )
        if self.runtime == "tensorrt":
            from pareflow.backends.tensorrt.inference import InferenceTRT

            return InferenceTRT(self.file)
        if self.runtime == "paddle":
            from pareflow.backends.paddle.backend import PaddleRunner

            return PaddleRunner.open(self.file, threads=threads)
        from pareflow.backends.onnxruntime.backend import OnnxRuntimeRunner

        device = "cpu" if self.precision == "int8" else device  # where the integer kernels are
        runner = OnnxRuntimeRunner(self.file, threads=threads, device=device)
        runner.precision = self.precision  # even if the guard kept every layer in float
        return runner


def float_versions(
    variant: str, checkpoint: Path, export: Path, runtimes: Iterable[str], device: Device
) -> list[Version]:
    """A model that is only an ONNX graph runs in ONNX Runtime, whichever were asked for."""
    versions = []
    for runtime in ["onnxruntime"] if why_no_module(checkpoint) else runtimes:
        if runtime == "torch":
            from pareflow.backends.torch.backend import precisions_on

            versions += [Version(variant, runtime, p, checkpoint) for p in precisions_on(device)]
        else:
            versions.append(Version(variant, runtime, "fp32", export / ONNX))
    return versions


def int8_versions(variant: str, folder: Path) -> list[Version]:
    return [Version(variant, "onnxruntime", "int8", folder / INT8_ONNX)]


def paddle_versions(variant: str, folder: Path) -> list[Version]:
    files = {"fp32": folder / FLOAT, "int8": folder / INT8}
    return [Version(variant, "paddle", each, file) for each, file in files.items() if file.exists()]


def engine_versions(variant: str, folder: Path) -> list[Version]:
    precisions = {EngineRecord.load(file).precision: file for file in engines_in(folder)}
    in_order = [precision for precision in ("fp32", "fp16", "int8") if precision in precisions]
    return [Version(variant, "tensorrt", each, precisions[each]) for each in in_order]
