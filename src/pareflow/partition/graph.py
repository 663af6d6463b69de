"""The model to split, as nodes in running order and the tensors between them.

It stays in protobuf: to onnx-ir and back takes longer than a split, and loses sparse weights.
"""

import heapq
from collections.abc import Container, Iterable
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from onnx import ModelProto, NodeProto

from pareflow.errors import PareflowError, some_of
from pareflow.graph.files import read_onnx
from pareflow.graph.nodes import all_within, first_output, reads, weights_of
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
        self.weights = weights_of(graph)
        self.functions = {(f.domain, f.name, f.overload): f for f in self.model.functions}
        self.declared_inputs = {value.name: value for value in graph.input}
        self.required_inputs = [name for name in self.declared_inputs if name not in self.weights]
        self.outputs = {value.name: value for value in graph.output}

        self._connect(list(graph.node))
        if any(parent >= i for i, parents in enumerate(self.parents) for parent in parents):
            self._connect(self._in_running_order())
        self.live = self.ancestors(self.makers[n] for n in self.outputs if n in self.makers)
        self.constants = {i for i, node in enumerate(self.nodes) if node.op_type == "Constant"}
        self.preparing = self._preparing_weights()
        self.steps = sorted(self.live - self.preparing)

    def has_tensor(self, name: str) -> bool:
        return name in self.makers or name in self.weights or name in self.declared_inputs

    def label(self, index: int) -> str:
        node = self.nodes[index]
        return str(node.name or f"the {node.op_type} that makes {first_output(node)}")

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

    def _connect(self, nodes: list[NodeProto]) -> None:
        self.nodes, self.reads = nodes, [list(dict.fromkeys(reads(node))) for node in nodes]
        self.makers = {name: i for i, node in enumerate(nodes) for name in node.output if name}
        self.parents = [[self.makers[n] for n in names if n in self.makers] for names in self.reads]
        if missing := {n for names in self.reads for n in names if not self.has_tensor(n)}:
            raise PareflowError(f"The model cannot run: nothing makes {some_of(sorted(missing))}.")

    def _preparing_weights(self) -> set[int]:
        """The nodes that depend on weights alone. They go wherever they are first needed."""
        found: set[int] = set()
        for index, names in enumerate(self.reads):
            fixed = all(name in self.weights or self.makers.get(name) in found for name in names)
            if fixed and self.nodes[index].op_type not in RANDOM:
                found.add(index)
        # Where every input has a default, all of the model looks fixed.
        return self.constants if self.live <= found else found

    def _in_running_order(self) -> list[NodeProto]:
        """The file's own order, as far as that is one in which they can run."""
        sorter = TopologicalSorter(dict(enumerate(self.parents)))
        try:
            sorter.prepare()
        except CycleError as error:
            cycle = self.labels(set(error.args[1]))
            raise PareflowError(f"The model cannot run: there is a cycle among {cycle}.") from None
        ready, nodes = list[int](), []
        while sorter.is_active():
            for index in sorter.get_ready():
                heapq.heappush(ready, index)
            sorter.done(earliest := heapq.heappop(ready))
            nodes.append(self.nodes[earliest])
        return nodes


def _modernise_batch_norm(model: ModelProto) -> list[str]:
    """MXNet wrote `spatial=0` beside statistics per channel, which is what `spatial=1` means.

    ONNX Runtime runs such a node only when it can fold it into a convolution.
    """
    if any(opset.domain in ("", "ai.onnx") and opset.version > 8 for opset in model.opset_import):
        return []  # opset 9 dropped `spatial`
    ranks, count = {tensor.name: len(tensor.dims) for tensor in model.graph.initializer}, 0
    for node in all_within(model.graph, NodeProto):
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
