"""Running a graph in ONNX Runtime on the CPU, whatever the types of its inputs and outputs."""

import ctypes
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, TensorProto, helper, numpy_helper
from onnxruntime import GraphOptimizationLevel, OrtValue

from pareflow.graph.files import read_onnx
from pareflow.graph.sessions import load_session, run_session
from pareflow.partition.external import relocate

Values = dict[str, Any]  # arrays, or lists of them, or of dictionaries; None for an empty optional

_NOT_IN_NUMPY = re.compile(r"tensor\((bfloat16|float[48]e\w+|u?int[24])\)")
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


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
    """`file` locates the external data of `model`, which is used up, and names it in messages."""

    def __init__(
        self, file: Path, options: onnxruntime.SessionOptions, model: ModelProto | None = None
    ) -> None:
        self._file = file
        if model:
            options.add_session_config_entry(_DATA_FOLDER, str(relocate(model, file)))
        self.inner = load_session(model or file, options, file.name)
        self.types: dict[str, str] = {out.name: out.type for out in self.inner.get_outputs()}
        inputs = *self.inner.get_inputs(), *self.inner.get_overridable_initializers()
        self.takes = [value.name for value in inputs]
        # ONNX Runtime cannot hand these types to NumPy. float32 holds each of their values.
        self._narrow = {
            name: helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(match[1].upper()))
            for name, kind in self.types.items()
            if (match := _NOT_IN_NUMPY.fullmatch(kind))
        }
        if self._narrow:
            if not model:
                model = read_onnx(file)
                options.add_session_config_entry(_DATA_FOLDER, str(relocate(model, file)))
            for name in self._narrow:
                cast = helper.make_node("Cast", [name], [f"{name}:wide"], to=TensorProto.FLOAT)
                model.graph.node.append(cast)
                model.graph.output.add(name=cast.output[0])
            self.inner = load_session(model, options, file.name)

    def run(self, available: Mapping[str, Any]) -> Values:
        """Takes what it needs from `available`."""
        feeds = {name: _fed(available[name]) for name in self.takes if name in available}
        fetched = [f"{name}:wide" if name in self._narrow else name for name in self.types]
        results = run_session(self.inner, feeds, self._file.name, fetched)
        values = dict(zip(self.types, results, strict=True))
        return values | {name: values[name].astype(dtype) for name, dtype in self._narrow.items()}


def _fed(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.type.__module__ != "ml_dtypes":
        return value
    tensor = numpy_helper.from_array(value)
    wrapped = OrtValue.ortvalue_from_shape_and_type(value.shape, tensor.data_type)
    ctypes.memmove(wrapped.data_ptr(), tensor.raw_data, len(tensor.raw_data))
    return wrapped


def exposing(model: ModelProto, names: list[str]) -> ModelProto:
    """A copy that also puts out these tensors, less the shapes noted in it, which may be wrong."""
    copy = ModelProto()
    copy.CopyFrom(model)
    copy.graph.ClearField("value_info")
    present = {value.name for value in copy.graph.output}
    added = [name for name in dict.fromkeys(names) if name not in present]
    copy.graph.output.extend(map(helper.make_empty_tensor_value_info, added))
    return copy
