"""A classifier as a graph of PyTorch's own operators."""

from typing import Any

import torch
from torch.fx import Node

from pareflow.errors import PareflowError, first_line
from pareflow.models.classifier import Classifier


def trace(model: Classifier, batch: int) -> torch.export.ExportedProgram:
    try:
        return torch.export.export(model.module, (model.example(batch),))
    except Exception as error:  # tracing runs the user's code
        raise PareflowError(
            f"PyTorch could not trace {model.card.source}: {first_line(error)}."
        ) from error


def tensor_names(program: torch.export.ExportedProgram) -> dict[str, str]:
    """For each node that is a parameter or a buffer, its name in the module."""
    signature = program.graph_signature
    return {**signature.inputs_to_parameters, **signature.inputs_to_buffers}


def operator_name(node: Node) -> str:
    """`relu` for `aten.relu.default` and its in-place twin. Empty for other kinds of node."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return ""
    return str(node.target.overloadpacket.__name__).removesuffix("_")


def arguments(node: Node) -> dict[str, Any]:
    """By the names in the operator's schema, with defaults filled in."""
    declared = node.target._schema.arguments  # type: ignore[union-attr]
    names = ["input" if argument.name == "self" else argument.name for argument in declared]
    defaults = {name: a.default_value for name, a in zip(names, declared, strict=True)}
    return defaults | dict(zip(names, node.args, strict=False)) | dict(node.kwargs)


def shape_of(node: Node) -> tuple[int, ...]:
    return tuple(node.meta["val"].shape)
