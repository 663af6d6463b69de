"""The residual blocks that a network could do without."""

from collections import defaultdict

from torch.fx import Node

from pareflow.prune.layer_graph import LayerGraph
from pareflow.prune.surgery import runs, without_blocks
from pareflow.prune.tracing import module_names, operator_name


def residual_blocks(graph: LayerGraph) -> dict[str, list[str]]:
    """By name, each module that only adds to its input, with the layers that are in it."""
    nodes_in = defaultdict(set)
    for node in graph.order:
        for name in module_names(node):
            nodes_in[name].add(node)
    adders = (
        (module_names(layer.shortcut.sum)[-1], layer.shortcut.source)
        for layer in graph.layers.values()
        if layer.shortcut
    )
    found = [name for name, source in adders if _only_adds_to(source, nodes_in[name], graph)]
    innermost = [a for a in found if not any(b.startswith(f"{a}.") for b in found)]
    blocks = {b: [name for name in graph.layers if name.startswith(f"{b}.")] for b in innermost}
    if not runs(without_blocks(graph.model, blocks)):  # its code asks a block for something
        blocks = {b: blocks[b] for b in blocks if runs(without_blocks(graph.model, [b]))}
    return {name: layers for name, layers in blocks.items() if layers}


def _only_adds_to(source: Node, block: set[Node], graph: LayerGraph) -> bool:
    read = {each for node in block for each in node.all_input_nodes}
    results = [node for node in block if node.users.keys() - block]
    if read - block - graph.trace.stored.keys() != {source} or len(results) != 1:
        return False
    (last,) = results
    if operator_name(last) == "relu":  # which leaves alone what an earlier one gave
        last = last.all_input_nodes[0]
    return operator_name(last) == "add"
