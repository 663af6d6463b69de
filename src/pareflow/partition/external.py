"""Weights that live in side files. They are copied piece by piece, and never held in memory.

onnx-ir's `ExternalTensor` would refuse linked files, which download caches and DVC's are made of.
"""

import math
import os
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import Message
from onnx import ModelProto, TensorProto
from onnx_ir import DataType

from pareflow.errors import PareflowError
from pareflow.graph.nodes import all_within

_SMALL = 1024  # bytes. Such a tensor may be a shape, which inference must be able to read
_CHUNK = 2**24
_ALIGNMENT = 4096  # so that ONNX Runtime can map each tensor


class _Extent(NamedTuple):
    file: Path
    offset: int
    length: int


def _external_tensors(message: Message) -> list[TensorProto]:
    return [t for t in all_within(message, TensorProto) if t.data_location == TensorProto.EXTERNAL]


def check_and_load_small(model: ModelProto, file: Path) -> None:
    for tensor in _external_tensors(model):
        if (extent := _extent(tensor, file)).length < _SMALL:
            tensor.raw_data = b"".join(_chunks(extent))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")


def copy_external_data(part: ModelProto, source: Path, file: Path) -> str | None:
    """From beside `source` to beside `file`. Returns the name at which `part` then points."""
    if not (tensors := _external_tensors(part)):
        return None
    with file.with_name(name := f"{file.name}.data").open("wb") as stream:
        for tensor in tensors:
            extent, offset = _extent(tensor, source), stream.seek(-stream.tell() % _ALIGNMENT, 1)
            stream.writelines(_chunks(extent))
            tensor.ClearField("external_data")
            for key, value in {"location": name, "offset": offset, "length": extent.length}.items():
                tensor.external_data.add(key=key, value=str(value))
    return name


def relocate(model: ModelProto, file: Path) -> Path:
    """Points `model` past any links, which ONNX Runtime refuses, from the folder returned."""
    stored = [(tensor, _extent(tensor, file).file) for tensor in _external_tensors(model)]
    folder = Path(
        os.path.commonpath([data.parent for _, data in stored] or [file.absolute().parent])
    )
    for tensor, data in stored:
        (entry,) = (entry for entry in tensor.external_data if entry.key == "location")
        entry.value = str(data.relative_to(folder))
    return folder


def same_content(copy: Message, file: Path, original: Message, source: Path) -> bool:
    """Bit for bit, wherever beside `file` and `source` their weights are. It uses up `copy`."""
    for ours, theirs in zip(_external_tensors(copy), _external_tensors(original), strict=False):
        chunks = zip_longest(_chunks(_extent(ours, file)), _chunks(_extent(theirs, source)))
        if any(one != other for one, other in chunks):
            return False
        ours.ClearField("external_data")
        ours.external_data.extend(theirs.external_data)
    return bool(copy.SerializeToString() == original.SerializeToString())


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
