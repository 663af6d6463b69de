"""A classifier as a graph of PyTorch's own operators."""

from typing import Any

import torch
from torch.fx import Node

from pareflow.errors import PareflowError, first_line
from pareflow.models.checkpoint import named_tensors
from pareflow.models.classifier import Classifier

BATCH = 16


class Trace:
    """For a batch of `BATCH`. It holds the module's own tensors, and follows changes to them."""

    def __init__(self, model: Classifier) -> None:
        try:
            program = torch.export.export(model.module, (model.example(BATCH),))
        except Exception as error:  # tracing runs the user's code
            raise PareflowError(
                f"PyTorch could not trace {model.card.source}: {first_line(error)}."
            ) from error
        self.model, self.graph, signature = model, program.graph, program.graph_signature
        tensors = named_tensors(model.module)
        # A tensor that two layers share goes by its first name.
        first_names = {id(tensor): name for name, tensor in reversed(tensors.items())}
        self.names: dict[Node, str] = {}  # of the parameters and buffers, in the module
        self.stored: dict[Node, Any] = {}  # their values, and those of constants and subgraphs
        for node, spec in zip(self.graph.nodes, signature.input_specs, strict=False):
            if spec.target is None:
                self.input = node
            elif spec.target in tensors:
                self.stored[node] = tensors[spec.target]
                self.names[node] = first_names[id(self.stored[node])]
            else:
                self.stored[node] = program.constants[spec.target]
        for node in self.graph.find_nodes(op="get_attr"):
            self.stored[node] = program.graph_module.get_submodule(node.target)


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
