"""Running a graph in ONNX Runtime on the CPU, whatever the types of its inputs and outputs."""

import ctypes
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, TensorProto, helper, numpy_helper
from onnxruntime import GraphOptimizationLevel, OrtValue

from pareflow.errors import PareflowError
from pareflow.runtimes.onnx_runtime import failure_reason

Values = dict[str, Any]  # arrays, or lists of them, or of dictionaries; None for an empty optional

_NOT_IN_NUMPY = ("tensor(bfloat", "tensor(float8", "tensor(float4", "tensor(int4", "tensor(uint4")


def options_for(*, optimised: bool, threads: int | None = None) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # errors reach the user as exceptions
    options.intra_op_num_threads = threads or 0
    options.add_session_config_entry("session.force_spinning_stop", "1")  # the next part's turn
    if not optimised:
        options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
        # Only a weight is packed, and a packed matrix is multiplied in another order.
        options.add_session_config_entry("session.disable_prepacking", "1")
    return options


class Session:
    """`file` locates the model's external data, and names it in messages."""

    def __init__(
        self, file: Path, options: onnxruntime.SessionOptions, model: ModelProto | None = None
    ) -> None:
        self._file, folder = file, str(file.parent.absolute())
        if model:
            key = "session.model_external_initializers_file_folder_path"
            options.add_session_config_entry(key, folder)
        try:
            self.inner = onnxruntime.InferenceSession(
                model.SerializeToString() if model else file, options, ["CPUExecutionProvider"]
            )
        except Exception as error:  # its exceptions share no other base
            raise PareflowError(
                f"ONNX Runtime cannot load {file.name}: {failure_reason(error)}."
            ) from error
        self.types: dict[str, str] = {out.name: out.type for out in self.inner.get_outputs()}
        inputs = *self.inner.get_inputs(), *self.inner.get_overridable_initializers()
        self.takes = [value.name for value in inputs]

    def run(self, available: Mapping[str, Any]) -> Values:
        """Takes what it needs from `available`."""
        feeds = {name: _fed(available[name]) for name in self.takes if name in available}
        exotic = [name for name, kind in self.types.items() if kind.startswith(_NOT_IN_NUMPY)]
        plain = [name for name in self.types if name not in exotic] if exotic else [*self.types]
        try:
            values = dict(zip(plain, self.inner.run(plain, feeds) if plain else [], strict=True))
            if exotic:
                wrapped = {name: _as_ort_value(value) for name, value in feeds.items()}
                results = self.inner.run_with_ort_values(exotic, wrapped)
                values |= zip(exotic, map(_as_array, results), strict=True)
        except Exception as error:
            raise PareflowError(
                f"ONNX Runtime cannot run {self._file.name}: {failure_reason(error)}."
            ) from error
        return values


def _fed(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.type.__module__ != "ml_dtypes":
        return value
    tensor = numpy_helper.from_array(value)
    wrapped = OrtValue.ortvalue_from_shape_and_type(value.shape, tensor.data_type)
    ctypes.memmove(wrapped.data_ptr(), tensor.raw_data, len(tensor.raw_data))
    return wrapped


def _as_ort_value(value: Any) -> OrtValue:
    return value if isinstance(value, OrtValue) else OrtValue.ortvalue_from_numpy(value)


def _as_array(value: OrtValue) -> Any:
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=raw)
    return numpy_helper.to_array(tensor)


def exposing(model: ModelProto, names: list[str]) -> ModelProto:
    """A copy that also puts out these tensors, less the shapes noted in it, which may be wrong."""
    copy = ModelProto()
    copy.CopyFrom(model)
    copy.graph.ClearField("value_info")
    present = {value.name for value in copy.graph.output}
    added = [name for name in dict.fromkeys(names) if name not in present]
    copy.graph.output.extend(map(helper.make_empty_tensor_value_info, added))
    return copy
