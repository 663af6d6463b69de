"""Paddle Inference on the CPU, with oneDNN."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pareflow.arrays import Arrays
from pareflow.backends.backend import Backend
from pareflow.backends.paddle.environment import environment_folder, require_platform
from pareflow.backends.paddle.process import PaddleProcess
from pareflow.backends.paddle.record import PaddleFiles, PaddleRecord
from pareflow.backends.runner import Runner, SelfTimed
from pareflow.models.artifact import Artifact
from pareflow.sections import Device


class PaddleRunner(Runner):
    """With `int8_operators`, real int8 kernels. To close it is to end `process`."""

    runtime, device = "paddle", "cpu"

    def __init__(
        self, process: PaddleProcess, files: PaddleFiles, int8_operators: list[str] | None = None
    ) -> None:
        self.threads, self.precision = process.threads, "fp32" if int8_operators is None else "int8"
        self._process, self._name = process, files.program.name
        self._loading = *files, self.threads, int8_operators
        self._handles: dict[tuple[int, ...], int] = {}

    def run(self, inputs: Arrays) -> list[NDArray[Any]]:
        (images,), folder = inputs, self._process.folder
        np.save(given := folder / "images.npy", images)
        handle, results = self._handle(images.shape), folder / "outputs.npz"
        self._process.call(f"run {self._name}", "run", handle, given, results)
        with np.load(results) as outputs:
            return list(outputs.values())

    def prepare(self, inputs: Arrays) -> Callable[[], object]:
        self.run(inputs)
        handle = self._handle(inputs[0].shape)
        call = partial(self._process.call, f"run {self._name}", "time", handle)
        return SelfTimed(call, self._process.pid)

    def close(self) -> None:
        self._process.close()

    def _handle(self, shape: tuple[int, ...]) -> int:
        """A predictor per shape, so that each keeps its inputs and its kernels."""
        if shape not in self._handles:
            self._handles[shape] = self._process.call(f"load {self._name}", "load", *self._loading)
        return self._handles[shape]


class Paddle(Backend):
    name = "paddle"

    def describe(self, device: Device) -> str:
        require_platform()
        folder = environment_folder()
        return f"in {folder}" if folder.exists() else "it installs itself when it is first used"

    def open(self, model: Artifact, *, threads: int, device: Device) -> Runner:
        in_int8 = model.precision == "int8"
        operators = PaddleRecord.load(model.file.parent).int8_operators if in_int8 else None
        return PaddleRunner(PaddleProcess(threads), PaddleFiles.of(model.file), operators)


BACKEND = Paddle()
