"""ONNX Runtime."""

import re
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx.parser import parse_model

from pareflow.arrays import Arrays
from pareflow.backends.backend import Backend
from pareflow.backends.runner import PROFILED_RUNS, NodeTime, Runner
from pareflow.devices import choose_device, ran_on
from pareflow.errors import PareflowError
from pareflow.graph.sessions import (
    CPU,
    kernel_times,
    load_session,
    profiling,
    run_session,
    session_options,
)
from pareflow.models.artifact import Artifact
from pareflow.sections import Device

_CUDA = "CUDAExecutionProvider"
# In the names of one operator's kernels.
_VARIANTS = "^(QLinear|Fused|Nhwc|Q(?=Gemm))|IntegerToFloat$"
# A kernel of cuDNN's, and one of ONNX Runtime's own.
_TRIAL = """
<ir_version: 8, opset_import: ["": 17]>
trial (float[1, 1, 3, 3] x) => (float[1, 1, 1, 1] y) { product = Conv(x, x) y = Neg(product) }
"""


def onnxruntime_device(device: Device) -> str:
    return choose_device(device, "ONNX Runtime", _try_gpu)


def _try_gpu() -> str | None:
    """A session starts even on a GPU that this build has no kernels for."""
    if _CUDA not in onnxruntime.get_available_providers():
        return "this build of it has no CUDA provider"
    try:
        with redirect_stdout(StringIO()):  # it prints advice of its own
            onnxruntime.preload_dlls()  # finds the CUDA libraries that pip installed
            session = load_session(parse_model(_TRIAL), session_options(1), "a trial", [_CUDA, CPU])
        if _CUDA not in session.get_providers():  # it drops a provider that fails to start
            return "its CUDA provider does not start, for want of a driver, CUDA or cuDNN to match"
        session.disable_fallback()
        run_session(session, {"x": np.ones((1, 1, 3, 3), np.float32)}, "a trial")
    except PareflowError as error:
        return str(error).partition(": ")[2].rstrip(".")
    return None


class OnnxRuntimeRunner(Runner):
    runtime = "onnxruntime"

    def __init__(
        self, file: Path, *, threads: int, device: Device = "auto", precision: str = "fp32"
    ) -> None:
        providers = [_CUDA, CPU] if onnxruntime_device(device) == "cuda" else [CPU]
        self._session = load_session(file, session_options(threads), file, providers)
        self._session.disable_fallback()  # or a CUDA error would rerun on the CPU, unannounced
        # Asked of the session, which drops a provider that fails to start.
        self.device = "cuda" if _CUDA in self._session.get_providers() else "cpu"
        if device == "cuda" and self.device != "cuda":
            raise PareflowError(
                f"ONNX Runtime cannot load {file} on the GPU. Choose the device `auto` or `cpu`."
            )
        self.threads, self._file, self.precision = threads, file, precision
        self._bound: list[object] = []  # a binding does not keep its inputs' memory alive
        self.input_names = [declared.name for declared in self._session.get_inputs()]

    def run(self, inputs: Arrays) -> list[NDArray[Any]]:
        feeds = dict(zip(self.input_names, inputs, strict=True))
        return run_session(self._session, feeds, self._file)

    def prepare(self, inputs: Arrays) -> Callable[[], object]:
        self.run(inputs)  # for its error message
        binding = self._session.io_binding()
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(x, self.device) for x in inputs]
        for name, value in zip(self.input_names, values, strict=True):
            binding.bind_ortvalue_input(name, value)
        for output in self._session.get_outputs():
            binding.bind_output(output.name, self.device)  # allocated by the first run, then reused
        self._bound += values
        return partial(self._session.run_with_iobinding, binding)

    def profile(self, inputs: Arrays) -> list[NodeTime]:
        with profiling(options := session_options(self.threads)):
            session = load_session(self._file, options, self._file, self._session.get_providers())
            for _ in range(PROFILED_RUNS):
                run_session(session, dict(zip(self.input_names, inputs, strict=True)), self._file)
            calls = sorted(kernel_times(session), key=lambda call: -call.microseconds)
        return [
            NodeTime(call.node, re.sub(_VARIANTS, "", call.operator), call.microseconds / 1000)
            for call in {call.node: call for call in calls}.values()  # each node's fastest
        ]

    def close(self) -> None:
        del self._session, self._bound


class OnnxRuntime(Backend):
    name = "onnxruntime"

    def describe(self, device: Device) -> str:
        return f"{onnxruntime.__version__}, {ran_on(onnxruntime_device(device))}"

    def open(self, model: Artifact, *, threads: int, device: Device) -> Runner:
        if model.precision == "int8":  # that is where the integer kernels are
            device = "cpu"
        return OnnxRuntimeRunner(
            model.file, threads=threads, device=device, precision=model.precision
        )


BACKEND = OnnxRuntime()
