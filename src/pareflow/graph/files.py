"""Reading and writing ONNX files."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto

from pareflow.delivery import drafting
from pareflow.errors import PareflowError, first_line
from pareflow.graph.nodes import bytes_of, true_inputs

_MAX_BYTES = 2**31 - 1  # of a protobuf


def read_onnx(file: Path) -> ModelProto:
    """Without its external data."""
    try:
        model = onnx.load(file, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise PareflowError(f"{file} is not a whole ONNX model: {first_line(error)}.") from error
    if not model.graph.node or not model.opset_import:
        raise PareflowError(f"{file} is not a whole ONNX model.")
    return model


def read_whole_onnx(file: Path) -> ModelProto:
    return made_whole(read_onnx(file), file)


def made_whole(model: ModelProto, file: Path) -> ModelProto:
    """Loads its external data into it, and takes its weights out of its inputs."""
    if sum(map(bytes_of, model.graph.initializer)) > _MAX_BYTES:
        raise PareflowError(f"{file} has over 2 GB of weights, which is the limit here.")
    try:
        onnx.load_external_data_for_model(model, str(file.parent))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise PareflowError(f"{file} is not a whole ONNX model: {first_line(error)}.") from error
    # Old exporters list them there, which stops them from counting as constants.
    inputs = true_inputs(model.graph)
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)  # the first that allows this
    return model


def write_onnx(model: ModelProto, file: Path) -> Path:
    """An earlier `file` is replaced whole, or not at all."""
    if file.is_dir():
        raise PareflowError(
            f"{file} is a folder. Name the file to write, such as {file}/model.onnx."
        )
    try:
        content = model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise PareflowError("The model is over 2 GB, which is the limit here.") from error
    with drafting(file.parent) as draft:
        (draft / file.name).write_bytes(content)
        file.parent.mkdir(parents=True, exist_ok=True)
        (draft / file.name).replace(file)
    return file
