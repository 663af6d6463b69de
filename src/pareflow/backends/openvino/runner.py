"""Compiling a model for each shape of its inputs, and running it."""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from pareflow.arrays import Array, Arrays
from pareflow.backends.openvino.library import openvino_core
from pareflow.backends.runner import PROFILED_RUNS, NodeTime, Runner
from pareflow.denormals import denormals_flushed
from pareflow.errors import PareflowError, first_line, some_of

logger = logging.getLogger(__name__)

_TYPES = {"fp32": "f32", "bf16": "bf16", "fp16": "f16"}  # OpenVINO's names
_WEIGHTED = ("Convolution", "Deconvolution", "FullyConnected", "MatMul")
_KEPT_SHAPES = 4

_Shapes = tuple[tuple[int, ...], ...]


def float_precisions() -> list[str]:
    """Those that this CPU has."""
    capabilities = openvino_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return [name for name in _TYPES if name.upper() in capabilities]


class OpenVinoRunner(Runner):
    """`precision` is a float one, `int8`, or such as `int8+bf16` for the layers left in float."""

    runtime, device = "openvino", "cpu"

    def __init__(self, file: Path, *, threads: int, precision: str = "fp32") -> None:
        floats = precision.removeprefix("int8").removeprefix("+") or "fp32"
        if floats not in float_precisions():  # the model was chosen on another machine
            logger.warning("this CPU has no %s, so %s runs in fp32 instead", floats, file)
            precision, floats = "int8" if "int8" in precision else "fp32", "fp32"
        self.threads, self.precision, self._file = threads, precision, file
        self._config = {
            "INFERENCE_PRECISION_HINT": _TYPES[floats],  # or it would pick bf16 by itself
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,  # or steps that run side by side would share one core
        }
        with self._explaining("read"):
            self._model = openvino_core().read_model(file)
        # It is faster with every size fixed.
        self._request = lru_cache(_KEPT_SHAPES)(self._compile)
        self._turn = threading.Lock()

    def run(self, inputs: Arrays) -> list[Array]:
        with self._turn, denormals_flushed():
            request = self._request(tuple(array.shape for array in inputs))
            with self._explaining("run"):
                return list(request.infer(list(inputs), share_inputs=True).to_tuple())

    def prepare(self, inputs: Arrays) -> Callable[[], object]:
        with self._turn, denormals_flushed():
            request = self._compile(tuple(array.shape for array in inputs))
            with self._explaining("run"):
                request.infer(list(inputs))  # which copies them into its own buffers
        return partial(request.infer, share_outputs=True)

    def profile(self, inputs: Arrays) -> list[NodeTime]:
        means = []  # it keeps only each node's mean so far, which the first runs would skew
        with self._turn, denormals_flushed():
            request = self._compile(tuple(array.shape for array in inputs), PERF_COUNT=True)
            for _ in range(2):
                with self._explaining("run"):
                    for _ in range(PROFILED_RUNS):
                        request.infer(list(inputs))
                nodes = request.profiling_info
                means.append([1000 * node.real_time.total_seconds() for node in nodes])
        return [
            NodeTime(node.node_name, node.node_type, max(2 * both - first, 0))
            for node, first, both in zip(nodes, *means, strict=True)
        ]

    def close(self) -> None:
        del self._request, self._model

    def precision_in_use(self, shapes: _Shapes) -> str:
        """That of its kernels, as it falls back silently from one that the CPU or a layer lacks."""
        with denormals_flushed():
            nodes = self._request(shapes).get_compiled_model().get_runtime_model().get_ops()
        kinds = {(n.rt_info["layerType"].value, n.rt_info["runtimePrecision"].value) for n in nodes}
        in_int8 = any(layer in _WEIGHTED and kind in ("u8", "i8") for layer, kind in kinds)
        halves = [name for name in ("bf16", "fp16") if _TYPES[name] in {k for _, k in kinds}]
        return "+".join(["int8"] * in_int8 + halves) or "fp32"

    def _compile(self, shapes: _Shapes, **options: object) -> Any:
        with self._explaining("compile"):
            model = self._model.clone()
            model.reshape({index: list(shape) for index, shape in enumerate(shapes)})
            compiled = openvino_core().compile_model(model, "CPU", self._config | options)
            return compiled.create_infer_request()

    @contextmanager
    def _explaining(self, doing: str) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            # Each layer of its C++ adds a line that says only where it was.
            lines = [line.strip(" -.") for line in str(error).splitlines()]
            said = [line for line in lines if line and not re.search(r"\.[ch]pp:\d+", line)]
            reason = some_of(said[-2:]) or first_line(error)
            raise PareflowError(f"OpenVINO cannot {doing} {self._file}: {reason}.") from error
