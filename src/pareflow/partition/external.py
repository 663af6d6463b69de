"""Weights that live in side files. They are copied piece by piece, and never held in memory."""

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from onnx import AttributeProto, GraphProto, ModelProto, TensorProto
from onnx_ir import DataType

from pareflow.errors import PareflowError
from pareflow.graph.nodes import all_nodes, subgraphs

_SMALL = 1024  # bytes. Such a tensor may be a shape, which inference must be able to read
_CHUNK = 2**24
_ALIGNMENT = 4096  # so that ONNX Runtime can map each tensor


class _Extent(NamedTuple):
    file: Path
    offset: int
    length: int


def external_tensors(model: ModelProto) -> list[TensorProto]:
    return [t for t in _tensors(model) if t.data_location == TensorProto.EXTERNAL]


def check_and_load_small(model: ModelProto, file: Path) -> None:
    for tensor in external_tensors(model):
        if (extent := _extent(tensor, file)).length < _SMALL:
            tensor.raw_data = b"".join(_chunks(extent))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")


def copy_external_data(part: ModelProto, source: Path, data_file: Path) -> None:
    """From beside the model `source` into `data_file`, which `part` then points at."""
    if not (tensors := external_tensors(part)):
        return
    with data_file.open("wb") as stream:
        for tensor in tensors:
            extent, offset = _extent(tensor, source), stream.seek(-stream.tell() % _ALIGNMENT, 1)
            stream.writelines(_chunks(extent))
            tensor.ClearField("external_data")
            entries = {"location": data_file.name, "offset": offset, "length": extent.length}
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))


def relocate(model: ModelProto, file: Path) -> Path:
    """Points `model` past any links, which ONNX Runtime refuses, from the folder returned."""
    stored = [(tensor, _extent(tensor, file).file) for tensor in external_tensors(model)]
    folder = Path(
        os.path.commonpath([data.parent for _, data in stored] or [file.absolute().parent])
    )
    for tensor, data in stored:
        (entry,) = (entry for entry in tensor.external_data if entry.key == "location")
        entry.value = str(data.relative_to(folder))
    return folder


def same_content(*pair: tuple[TensorProto, Path]) -> bool:
    """Of two tensors, each with the file of its model."""
    (one, _), (other, _) = pair
    if not (one.external_data and other.external_data):
        return bool(one.SerializeToString() == other.SerializeToString())
    extents = [_extent(*each) for each in pair]
    same_size = (one.dims, extents[0].length) == (other.dims, extents[1].length)
    return same_size and all(a == b for a, b in zip(*map(_chunks, extents), strict=True))


def _extent(tensor: TensorProto, model: Path) -> _Extent:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    file = (model.parent / location).resolve()
    # The second is for a download cache, where the model and its data are both links.
    folders = model.parent.resolve(), model.resolve().parent
    if Path(location).is_absolute() or not any(map(file.is_relative_to, folders)):
        raise PareflowError(
            f"Weight '{tensor.name}' is stored at {location}, outside the folder of {model}. "
            "pareflow does not read from there."
        )
    if not file.is_file():
        raise PareflowError(f"Weight '{tensor.name}' is stored in {file}, which is missing.")
    size, offset = file.stat().st_size, entries.get("offset", "0")
    bits = math.prod(tensor.dims) * DataType(tensor.data_type).bitwidth
    length = entries.get("length", str(-(-bits // 8)))
    if not (offset.isdecimal() and length.isdecimal()) or int(offset) + int(length) > size:
        raise PareflowError(f"{file} does not hold all of weight '{tensor.name}'. Is it cut short?")
    return _Extent(file, int(offset), int(length))


def _chunks(extent: _Extent) -> Iterator[bytes]:
    with extent.file.open("rb") as stream:
        stream.seek(extent.offset)
        for done in range(0, extent.length, _CHUNK):
            yield stream.read(min(_CHUNK, extent.length - done))


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from _weights(model.graph)
    defaults = [each for function in model.functions for each in function.attribute_proto]
    yield from _held(defaults)
    for node in all_nodes([*model.graph.node, *(n for f in model.functions for n in f.node)]):
        for graph in subgraphs(node):
            yield from _weights(graph)
        yield from _held(node.attribute)


def _held(attributes: Iterable[AttributeProto]) -> Iterator[TensorProto]:
    for each in attributes:
        yield from (each.t, *each.tensors, each.sparse_tensor.values, each.sparse_tensor.indices)


def _weights(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
