"""Running a graph in ONNX Runtime on the CPU, whatever the types of its inputs and outputs."""

import ctypes
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnxruntime import OrtValue

from pareflow.graph.files import read_onnx
from pareflow.graph.nodes import all_within, attribute
from pareflow.graph.sessions import load_session, run_session, session_options
from pareflow.partition.external import relocate
from pareflow.partition.graph import RANDOM

Values = dict[str, Any]  # arrays, or lists of them, or of dictionaries; None for an empty optional

_NOT_IN_NUMPY = re.compile(r"tensor\((bfloat16|float[48]e\w+|u?int[24])\)")
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class Observed(NamedTuple):
    """What ONNX Runtime says of a tensor, and its value for each sample."""

    type: str
    values: list[Any]

    @property
    def rank_varies(self) -> bool:
        return len({value.ndim for value in self.values if isinstance(value, np.ndarray)}) > 1


class Session:
    """`file` locates the external data of `model`, which is used up, and names it in messages."""

    def __init__(
        self, file: Path, options: onnxruntime.SessionOptions, model: ModelProto | None = None
    ) -> None:
        self._file = file
        options.add_session_config_entry("session.force_spinning_stop", "1")  # the next part's turn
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


def observe(
    model: ModelProto, file: Path, names: Sequence[str], samples: Sequence[Values], optimised: bool
) -> dict[str, Observed]:
    """The outputs of a model that was read from `file`, and these other tensors of it."""
    session = Session(file, session_options(optimised=optimised), instrumented(model, names))
    runs = [session.run(sample) for sample in samples]
    return {n: Observed(kind, [run[n] for run in runs]) for n, kind in session.types.items()}


def instrumented(model: ModelProto, names: Sequence[str] = ()) -> ModelProto:
    """A copy that also puts out these tensors, less the shapes noted in it, which may be wrong.

    Each random operator draws the same numbers, in whichever graph it finds itself.
    """
    copy = deepcopy(model)
    copy.graph.ClearField("value_info")
    present = {value.name for value in copy.graph.output}
    added = [name for name in dict.fromkeys(names) if name not in present]
    copy.graph.output.extend(map(helper.make_empty_tensor_value_info, added))
    for node in random_nodes(copy):
        if attribute(node, "seed", None) is None:
            seed = zlib.crc32(node.output[0].encode()) % 2**20
            kind = int if node.op_type == "Dropout" else float
            node.attribute.append(helper.make_attribute("seed", kind(seed)))
    return copy


def random_nodes(model: ModelProto) -> Iterator[NodeProto]:
    nodes = list(all_within(model, NodeProto))
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    constants |= {
        node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"
    }
    for node in nodes:
        if node.op_type == "Dropout" and len(node.input) == 3 and (training := node.input[2]):
            if training not in constants or numpy_helper.to_array(constants[training]):
                yield node
        elif node.op_type in RANDOM:
            yield node
