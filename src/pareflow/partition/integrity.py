"""Checks on the parts' files that need no inputs, and so reach what the inputs do not."""

from pathlib import Path

import onnx
from google.protobuf.message import Message

from pareflow.errors import PareflowError, first_line, some_of
from pareflow.graph.files import read_onnx
from pareflow.graph.nodes import first_output, weights_of
from pareflow.partition.external import same_content
from pareflow.partition.graph import Graph
from pareflow.partition.manifest import PartEntry
from pareflow.partition.writing import weight_for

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

    def require(what: str, copy: Message, original: Message | None) -> None:
        if original is None or not same_content(copy, file, original, graph.file):
            raise MismatchError(f"{what} differs in {file.name}.")

    part, nodes = read_onnx(file), {first_output(node): node for node in graph.nodes}
    for name, weight in weights_of(part.graph).items():
        known = name in graph.weights or graph.makers.get(name) in graph.constants
        require(f"Weight '{name}'", weight, weight_for(graph, name) if known else None)
    for node in part.graph.node:
        require(f"The node that makes {first_output(node)}", node, nodes.get(first_output(node)))
    for each in part.functions:
        original = graph.functions.get((each.domain, each.name, each.overload))
        require(f"The function {each.name}", each, original)


def _checked(file: Path, full: bool) -> str | None:
    try:
        onnx.checker.check_model(file, full_check=full)
    except _CHECKER_ERRORS as error:
        return first_line(error)
    return None
