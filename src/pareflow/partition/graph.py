"""The model to split, as nodes in running order and the tensors between them."""

import heapq
from collections import defaultdict
from collections.abc import Container, Iterable
from pathlib import Path

from onnx import ModelProto, NodeProto

from pareflow.errors import PareflowError, some_of
from pareflow.graph.files import read_onnx
from pareflow.graph.nodes import all_nodes, reads, weight_names
from pareflow.partition.external import check_and_load_small

RANDOM = (
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
)


class Graph:
    """A node is known by its index in `nodes`."""

    def __init__(self, file: Path) -> None:
        self.file, self.model = file, read_onnx(file)
        check_and_load_small(self.model, file)
        self.notes = _modernise_batch_norm(self.model)
        graph = self.model.graph
        self.weights = set(weight_names(graph))
        self.declared_inputs = {value.name: value for value in graph.input}
        self.required_inputs = [name for name in self.declared_inputs if name not in self.weights]
        self.outputs = [value.name for value in graph.output]

        nodes = list(graph.node)
        read = [list(dict.fromkeys(reads(node))) for node in nodes]
        order = _running_order(nodes, read, self.weights | self.declared_inputs.keys())
        self.nodes, self.reads = [nodes[i] for i in order], [read[i] for i in order]
        self.makers = {name: i for i, n in enumerate(self.nodes) for name in n.output if name}
        self.parents = [[self.makers[n] for n in names if n in self.makers] for names in self.reads]
        self.live = self.ancestors(self.makers[n] for n in self.outputs if n in self.makers)
        # Nodes that only prepare weights go wherever they are first needed.
        self.preparing: set[int] = set()
        for index, names in enumerate(self.reads):
            fixed = all(n in self.weights or self.makers.get(n) in self.preparing for n in names)
            if fixed and self.nodes[index].op_type not in RANDOM:
                self.preparing.add(index)
        if self.live <= self.preparing:  # every input has a default, so all of it looks fixed
            self.preparing = {i for i in self.preparing if self.nodes[i].op_type == "Constant"}
        self.steps = sorted(self.live - self.preparing)

    def label(self, index: int) -> str:
        node = self.nodes[index]
        return str(node.name or f"the {node.op_type} that makes {next(filter(None, node.output))}")

    def labels(self, indices: Iterable[int]) -> str:
        return some_of([self.label(index) for index in sorted(indices)], 5)

    def ancestors(self, starts: Iterable[int], stop: Container[int] = ()) -> set[int]:
        """`starts` and all that they depend on, short of the nodes in `stop`."""
        found, waiting = set(), list(starts)
        while waiting:
            if (index := waiting.pop()) not in found and index not in stop:
                found.add(index)
                waiting += self.parents[index]
        return found


def _running_order(nodes: list[NodeProto], read: list[list[str]], given: set[str]) -> list[int]:
    """The file's own order, as far as that is one in which they can run."""
    readers, lacking = defaultdict(list), []
    for index, names in enumerate(read):
        computed = [name for name in names if name not in given]
        lacking.append(len(computed))
        for name in computed:
            readers[name].append(index)
    ready, order = [index for index, count in enumerate(lacking) if not count], []
    while ready:
        order.append(heapq.heappop(ready))
        for name in nodes[order[-1]].output:
            for index in readers.pop(name, ()):
                lacking[index] -= 1
                if not lacking[index]:
                    heapq.heappush(ready, index)
    if readers:
        made = {name for node in nodes for name in node.output}
        missing = [name for name in readers if name not in made]
        problem = "nothing makes" if missing else "there is a cycle among"
        raise PareflowError(f"The model cannot run: {problem} {some_of(missing or [*readers])}.")
    return order


def _modernise_batch_norm(model: ModelProto) -> list[str]:
    """MXNet wrote `spatial=0` beside statistics per channel, which is what `spatial=1` means.

    ONNX Runtime runs such a node only when it can fold it into a convolution.
    """
    ranks, count = {tensor.name: len(tensor.dims) for tensor in model.graph.initializer}, 0
    for node in all_nodes(model.graph.node):
        if node.op_type == "Constant":
            ranks[node.output[0]] = len(node.attribute[0].t.dims)
        elif node.op_type == "BatchNormalization" and ranks.get(node.input[1]) == 1:
            for each in node.attribute:
                if each.name == "spatial" and not each.i:
                    each.i, count = 1, count + 1
    note = (
        f"{count} BatchNormalization node(s) had spatial=0 with statistics per channel, which runs "
        "only when fused. They have the equivalent spatial=1 in the parts and in the reference."
    )
    return [note] if count else []
