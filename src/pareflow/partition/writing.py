"""Writing one part as an ONNX model of its own."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path

import numpy as np
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from pareflow.graph.nodes import all_nodes
from pareflow.partition.external import copy_external_data
from pareflow.partition.graph import Graph
from pareflow.partition.layout import Part

_KEPT = (
    *("ir_version", "opset_import", "producer_name", "producer_version", "domain"),
    *("model_version", "doc_string", "metadata_props", "configuration"),
)
_CONSTANT_TYPES = {"float": np.float32, "int": np.int64, "string": object}


def data_file_of(part: str) -> str:
    return f"{part}.data"


def constant_as_weight(node: NodeProto) -> TensorProto | SparseTensorProto:
    kind, value = node.attribute[0].name, helper.get_attribute_value(node.attribute[0])
    if not isinstance(value, TensorProto | SparseTensorProto):
        dtype = _CONSTANT_TYPES[kind.removeprefix("value_").removesuffix("s")]
        return numpy_helper.from_array(np.array(value, dtype), node.output[0])
    weight = deepcopy(value)
    (weight if isinstance(weight, TensorProto) else weight.values).name = node.output[0]
    return weight


class PartWriter:
    def __init__(self, graph: Graph, boundaries: Mapping[str, ValueInfoProto]) -> None:
        self._graph, source = graph, graph.model.graph
        self._dense = {tensor.name: tensor for tensor in source.initializer}
        self._sparse = {tensor.values.name: tensor for tensor in source.sparse_initializer}
        self._inputs = {**boundaries, **graph.declared_inputs}
        self._outputs = {**boundaries, **{value.name: value for value in source.output}}
        self._functions = {(f.domain, f.name, f.overload): f for f in graph.model.functions}

    def write(self, part: Part, file: Path) -> None:
        source = self._graph.model
        model = ModelProto(**{f.name: value for f, value in source.ListFields() if f.name in _KEPT})
        graph = model.graph
        graph.name, graph.doc_string = f"{source.graph.name} {file.stem}", source.graph.doc_string
        graph.metadata_props.extend(source.graph.metadata_props)
        graph.node.extend(self._graph.nodes[index] for index in part.nodes)
        graph.input.extend(self._inputs[name] for name in part.inputs)
        graph.output.extend(self._outputs[name] for name in part.outputs)
        for name in part.weights:
            self._add_weight(graph, name)
        if annotations := source.graph.quantization_annotation:
            present = {
                *part.inputs,
                *part.weights,
                *(n for node in graph.node for n in node.output),
            }
            graph.quantization_annotation.extend(a for a in annotations if a.tensor_name in present)
        model.functions.extend(self._called(graph.node))
        copy_external_data(model, self._graph.file, file.with_name(data_file_of(file.name)))
        file.write_bytes(model.SerializeToString())

    def _add_weight(self, graph: GraphProto, name: str) -> None:
        if name in self._graph.declared_inputs:  # as IR 3 demands, or so that it can be overridden
            graph.input.append(self._inputs[name])
        if name in self._dense:
            graph.initializer.add().CopyFrom(self._dense[name])
        elif name in self._sparse:
            graph.sparse_initializer.append(self._sparse[name])
        else:  # an earlier part has this Constant node
            weight = constant_as_weight(self._graph.nodes[self._graph.makers[name]])
            if isinstance(weight, SparseTensorProto):
                graph.sparse_initializer.append(weight)
                return
            graph.initializer.append(weight)
            if self._graph.model.ir_version < 4:
                graph.input.append(
                    helper.make_tensor_value_info(name, weight.data_type, weight.dims)
                )

    def _called(self, nodes: Iterable[NodeProto]) -> list[FunctionProto]:
        called, waiting = set(), list(nodes) if self._functions else []
        while waiting:
            for node in all_nodes([waiting.pop()]):
                key = node.domain, node.op_type, node.overload
                if key in self._functions and key not in called:
                    called.add(key)
                    waiting += self._functions[key].node
        return [function for key, function in self._functions.items() if key in called]
