"""A classifier as a graph of PyTorch's own operators."""

from typing import Any

import torch
from torch.fx import Node

from pareflow.errors import PareflowError, first_line
from pareflow.models.checkpoint import named_tensors
from pareflow.models.classifier import Classifier

BATCH = 16
aten = torch.ops.aten


class Trace:
    """For one batch size. It holds the module's own tensors, and follows changes to them."""

    def __init__(self, model: Classifier, batch: int = BATCH) -> None:
        try:
            program = torch.export.export(model.module, (model.example(batch),))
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
        for node in list(self.graph.nodes):
            _loosen(node)


def _loosen(node: Node) -> None:
    """So that the graph runs in any layout and precision, and a layer meets its shortcut."""
    if node.target is aten.view.default:
        node.target = aten.reshape.default
    elif operator_name(node) == "_assert_tensor_metadata":
        node.graph.erase_node(node)
    elif operator_name(node) == "dropout" and not arguments(node)["train"]:
        node.replace_all_uses_with(node.all_input_nodes[0])
        node.graph.erase_node(node)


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


def module_names(node: Node) -> list[str]:
    """Of the modules in whose `forward` it runs, the outermost first."""
    return [name for name, _ in node.meta.get("nn_module_stack", {"": ("", None)}).values()]


def only_user(node: Node) -> Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def shape_of(node: Node) -> tuple[int, ...]:
    return tuple(node.meta["val"].shape)
