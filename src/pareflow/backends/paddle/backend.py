"""Paddle Inference on the CPU, with oneDNN."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pareflow.backends.paddle.process import PaddleProcess
from pareflow.backends.paddle.record import INT8, PaddleFiles, PaddleRecord
from pareflow.backends.runner import Arrays, Runner, SelfTimed


class PaddleRunner(Runner):
    """With `int8_operators`, real int8 kernels. It starts a process unless it is lent one."""

    runtime, device = "paddle", "cpu"

    def __init__(
        self,
        files: PaddleFiles,
        *,
        threads: int,
        int8_operators: list[str] | None = None,
        process: PaddleProcess | None = None,
    ) -> None:
        self.threads, self.precision = threads, "fp32" if int8_operators is None else "int8"
        self._process, self._is_lent = process or PaddleProcess(threads), process is not None
        self._name, self._loading = files.program.name, (*files, threads, int8_operators)
        self._handles: dict[tuple[int, ...], int] = {}

    @classmethod
    def open(cls, program: Path, *, threads: int) -> Self:
        """A model that pareflow wrote: `model.pdmodel`, or the float one beside it."""
        operators = (
            PaddleRecord.load(program.parent).int8_operators if program.name == INT8 else None
        )
        return cls(PaddleFiles.of(program), threads=threads, int8_operators=operators)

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
        return SelfTimed(partial(self._process.call, f"run {self._name}", "time", handle))

    def close(self) -> None:
        if not self._is_lent:
            self._process.close()

    def _handle(self, shape: tuple[int, ...]) -> int:
        """A predictor per shape, so that each keeps its inputs and its kernels."""
        if shape not in self._handles:
            self._handles[shape] = self._process.call(f"load {self._name}", "load", *self._loading)
        return self._handles[shape]
