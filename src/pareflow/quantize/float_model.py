"""The float model: what identifies it, and the simplified graph that gets quantized."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from onnx import GraphProto, ModelProto, numpy_helper

from pareflow.errors import PareflowError
from pareflow.formats import sha256_of
from pareflow.graph.files import read_whole_onnx
from pareflow.graph.nodes import is_quantized, name_every_node, reads, rebuilt
from pareflow.graph.opsets import at_least_opset
from pareflow.images.preprocessing import Preprocessing
from pareflow.models.card import Card
from pareflow.models.metadata import card_in
from pareflow.quantize.optimising import BASIC, optimised

_OPSET = 13  # the first with a scale per channel
_IR_VERSION = 7  # of that opset


@dataclass(frozen=True)
class FloatModel:
    file: Path
    sha256: str
    card: Card | None
    lineages: dict[str, str]  # by the name of each tensor that the file computes or takes
    model: ModelProto  # with BatchNorm and constants folded, and a unique name for each node

    @property
    def preprocessing(self) -> Preprocessing | None:
        return self.card.preprocessing if self.card else None

    @classmethod
    def load(cls, file: Path) -> Self:
        model = read_whole_onnx(file)
        if is_quantized(model.graph):
            raise PareflowError(f"{file} is quantized already. Give the float model.")
        card, lineages = card_in(model, file), _lineages(model.graph)
        return cls(file, sha256_of(file), card, lineages, _simplified(model))


def _lineages(graph: GraphProto) -> dict[str, str]:
    """A hash of the operators and weights behind each tensor. Metadata does not change it."""
    weights = {t.name: _hash([numpy_helper.to_array(t).tobytes()]) for t in graph.initializer}
    computed = {value.name: _hash([]) for value in graph.input if value.name not in weights}
    for node in graph.node:
        inputs = [weights.get(name) or computed.get(name, "") for name in reads(node)]
        attributes = sorted(a.SerializeToString() for a in node.attribute)
        lineage = _hash([node.op_type.encode(), *attributes, *map(str.encode, inputs)])
        computed |= dict.fromkeys(filter(None, node.output), lineage)
    return computed


def _hash(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


def _simplified(model: ModelProto) -> ModelProto:
    model.ir_version = max(model.ir_version, _IR_VERSION)
    model = at_least_opset(model, _OPSET, "int8")
    simple = optimised(model, BASIC)
    name_every_node(simple.graph)
    del simple.opset_import[:]  # ONNX Runtime lists every domain that it knows
    simple.opset_import.extend(model.opset_import)
    return rebuilt(simple, simple.graph.node)
