"""Opening and running ONNX Runtime sessions, with its errors put in the user's terms."""

import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import onnxruntime
from onnx import ModelProto

from pareflow.denormals import denormals_flushed
from pareflow.errors import PareflowError

CPU = "CPUExecutionProvider"


def session_options(threads: int = 0, *, optimised: bool = True) -> onnxruntime.SessionOptions:
    """0 threads is one per core."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    options.log_severity_level = 4  # errors reach the user as exceptions
    if not optimised:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Only a weight is packed, and a packed matrix is multiplied in another order.
        options.add_session_config_entry("session.disable_prepacking", "1")
    return options


def load_session(
    model: ModelProto | Path,
    options: onnxruntime.SessionOptions,
    name: object = "the model",
    providers: Sequence[str] = (CPU,),
) -> onnxruntime.InferenceSession:
    content = model.SerializeToString() if isinstance(model, ModelProto) else model
    try:
        # `set_denormal_as_zero` would leave this thread flushing for good, besides the session's.
        with denormals_flushed():
            return onnxruntime.InferenceSession(content, options, providers=providers)
    except Exception as error:  # its exceptions share no other base
        raise PareflowError(f"ONNX Runtime cannot load {name}: {_reason(error)}.") from error


def open_session(
    model: ModelProto | Path,
    threads: int,
    *,
    simulated: bool = False,
    options: onnxruntime.SessionOptions | None = None,
) -> onnxruntime.InferenceSession:
    """On the CPU, not for timing. `simulated` rounds as Q/DQ nodes say, and computes in float."""
    options = options or session_options(threads)
    options.add_session_config_entry("session.disable_quant_qdq", str(int(simulated)))
    # Spinning threads would take the cores from NumPy, which works between the calls.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return load_session(model, options)


def run_session(
    session: onnxruntime.InferenceSession,
    feeds: Mapping[str, Any],
    name: object = "the model",
    outputs: Sequence[str] | None = None,
) -> list[Any]:
    try:
        with denormals_flushed():  # as the session's own threads are
            return list(session.run(outputs, feeds))
    except Exception as error:
        raise PareflowError(f"ONNX Runtime cannot run {name}: {_reason(error)}.") from error


@contextmanager
def saving_optimised(options: onnxruntime.SessionOptions) -> Iterator[Path]:
    """A file to which a session that is opened meanwhile writes the graph that it runs."""
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(file := Path(folder, "optimised.onnx"))
        yield file


@contextmanager
def profiling(options: onnxruntime.SessionOptions) -> Iterator[None]:
    """Open a session, run it and ask for its `kernel_times` within this."""
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
        yield


class KernelTime(NamedTuple):
    node: str
    operator: str
    microseconds: int


def kernel_times(session: onnxruntime.InferenceSession) -> list[KernelTime]:
    """Of each call of each node so far, in the order in which they ended."""
    return [
        KernelTime(
            event["name"].removesuffix("_kernel_time"), event["args"]["op_name"], event["dur"]
        )
        for event in json.loads(Path(session.end_profiling()).read_bytes())
        if event["name"].endswith("_kernel_time")
    ]


def _reason(error: Exception) -> str:
    """The message on one line, without its `[ONNXRuntimeError] : 2 : INVALID_ARGUMENT :`."""
    return " ".join(re.sub(r"^\[\w+\] : \d+ : \w+ :", "", str(error)).split()).rstrip(".")
