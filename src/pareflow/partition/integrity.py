"""Checks on the parts' files that need no inputs, and so reach what the inputs do not."""

from pathlib import Path

import onnx
from onnx import ModelProto, NodeProto

from pareflow.errors import PareflowError, first_line, some_of
from pareflow.graph.files import read_onnx
from pareflow.partition.external import external_tensors, same_content
from pareflow.partition.graph import Graph
from pareflow.partition.manifest import PartEntry
from pareflow.partition.writing import constant_as_weight

_CHECKER_ERRORS = onnx.checker.ValidationError, onnx.shape_inference.InferenceError


class MismatchError(PareflowError):
    """The parts do not equal the whole."""


def check_wiring(graph: Graph, parts: list[PartEntry]) -> None:
    given: set[str] = set()
    for part in parts:
        if missing := [n for n in part.inputs if n not in given and n not in graph.declared_inputs]:
            raise MismatchError(f"{part.file} needs {some_of(missing)}, which nothing gives it.")
        given.update(part.outputs)
    if missing := [name for name in graph.outputs if name not in given]:
        raise MismatchError(f"No part gives the model's output {some_of(missing)}.")


def check_validity(graph: Graph, file: Path, *, rank_varies: bool) -> None:
    """A part must pass the ONNX checker as far as its source does."""
    for full in (True, False):
        problem = _checked(file, full)
        if not problem or (rank_varies and "Field 'shape' of 'type' is required" in problem):
            return
        if not _checked(graph.file, full):
            raise MismatchError(f"{file.name} fails the ONNX checker: {problem}.")


def check_content(graph: Graph, file: Path) -> None:
    """Every weight, node and function must be the source's."""
    source, part = graph.model, read_onnx(file)
    originals = {tensor.name: tensor for tensor in source.graph.initializer}
    originals |= {sparse.values.name: sparse.values for sparse in source.graph.sparse_initializer}
    for tensor in (*part.graph.initializer, *(s.values for s in part.graph.sparse_initializer)):
        original = originals.get(tensor.name)
        if not original and tensor.name in graph.makers:
            weight = constant_as_weight(graph.nodes[graph.makers[tensor.name]])
            original = weight if isinstance(weight, onnx.TensorProto) else weight.values
        if not original or not same_content((tensor, file), (original, graph.file)):
            raise MismatchError(f"Weight '{tensor.name}' differs in {file.name}.")
    indices = (graph.makers.get(next(filter(None, node.output), "")) for node in part.graph.node)
    nodes = [NodeProto() if index is None else graph.nodes[index] for index in indices]
    keys = {(f.domain, f.name, f.overload) for f in part.functions}
    functions = [f for f in source.functions if (f.domain, f.name, f.overload) in keys]
    expected, actual = ModelProto(functions=functions), ModelProto(functions=part.functions)
    expected.graph.node.extend(nodes)
    actual.graph.node.extend(part.graph.node)
    for ours, theirs in zip(external_tensors(actual), external_tensors(expected), strict=False):
        if same_content((ours, file), (theirs, graph.file)):
            ours.CopyFrom(theirs)  # only where they are stored differs
    if actual.SerializeToString() != expected.SerializeToString():
        pairs = zip(actual.graph.node, expected.graph.node, strict=True)
        changed = [a.output[0] for a, b in pairs if a.SerializeToString() != b.SerializeToString()]
        what = f"The node that makes {some_of(changed)}" if changed else "A function"
        raise MismatchError(f"{what} differs in {file.name}.")


def _checked(file: Path, full: bool) -> str | None:
    try:
        onnx.checker.check_model(file, full_check=full)
    except _CHECKER_ERRORS as error:
        return first_line(error)
    return None
