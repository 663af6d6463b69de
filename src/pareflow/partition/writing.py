"""Writing each part as an ONNX model of its own."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from pareflow.graph.difference import bytes_in
from pareflow.graph.nodes import Weight, all_within, values_of
from pareflow.partition.boundaries import as_input, boundary_types
from pareflow.partition.external import copy_external_data
from pareflow.partition.graph import Graph
from pareflow.partition.layout import Part
from pareflow.partition.manifest import Manifest, PartEntry
from pareflow.partition.session import Observed

_KEPT = (
    *("ir_version", "opset_import", "producer_name", "producer_version", "domain"),
    *("model_version", "doc_string", "metadata_props", "configuration"),
)
_CONSTANT_TYPES = {"float": np.float32, "int": np.int64, "string": object}


def write_parts(
    graph: Graph,
    parts: Sequence[Part],
    folder: Path,
    observed: Mapping[str, Observed],
    fed: Collection[str] = (),
) -> Manifest:
    """Returns their manifest, unsaved. `fed` names the inputs that the samples give."""
    crossing = [name for part in parts for name in part.inputs if name in graph.makers]
    cut_at = [name for part in parts for name in part.outputs if name not in graph.outputs]
    boundaries, notes = boundary_types(graph, crossing + cut_at, observed)
    # Some exporters list every weight as an input. Otherwise, such a weight is a default.
    defaults = graph.weights.keys() & graph.declared_inputs.keys()
    if graph.model.ir_version < 4 or len(defaults) == len(graph.weights) > 1:
        defaults.intersection_update(fed)
    entries = []
    for number, part in enumerate(parts, 1):
        file, model = folder / f"part_{number}.onnx", _extracted(graph, part, boundaries)
        model.graph.name = f"{graph.model.graph.name} {file.stem}"
        data = copy_external_data(model, graph.file, file)
        file.write_bytes(model.SerializeToString())
        size = sum((folder / name).stat().st_size for name in (file.name, data) if name)
        inputs = [*part.inputs, *(name for name in part.weights if name in defaults)]
        entries.append(PartEntry(file.name, inputs, [*part.outputs], len(part.nodes), size, data))
    return Manifest(
        source=graph.file.name,
        inputs=[n for n in graph.declared_inputs if n in defaults or n not in graph.weights],
        outputs=[*graph.outputs],
        parts=entries,
        boundary_bytes={n: bytes_in(observed[n].values[0]) for n in crossing if n in observed},
        notes=notes,
    )


def weight_for(graph: Graph, name: str) -> Weight:
    """One of the model's own, or the value of a Constant node that an earlier part has."""
    if name in graph.weights:
        return graph.weights[name]
    (held,) = graph.nodes[graph.makers[name]].attribute
    if not isinstance(value := helper.get_attribute_value(held), Weight):
        dtype = _CONSTANT_TYPES[held.name.removeprefix("value_").removesuffix("s")]
        return numpy_helper.from_array(np.array(value, dtype), name)
    values_of(weight := deepcopy(value)).name = name
    return weight


def _extracted(whole: Graph, part: Part, boundaries: Mapping[str, ValueInfoProto]) -> ModelProto:
    source, inputs = whole.model.graph, whole.declared_inputs
    model = ModelProto(**{f.name: v for f, v in whole.model.ListFields() if f.name in _KEPT})
    graph = model.graph
    graph.doc_string = source.doc_string
    graph.metadata_props.extend(source.metadata_props)
    graph.node.extend(whole.nodes[index] for index in part.nodes)
    graph.input.extend(inputs.get(n) or boundaries[n] for n in part.inputs)
    graph.output.extend(whole.outputs.get(n) or boundaries[n] for n in part.outputs)
    for name in part.weights:
        dense = isinstance(weight := weight_for(whole, name), TensorProto)
        (graph.initializer if dense else graph.sparse_initializer).add().CopyFrom(weight)
        if name in inputs or model.ir_version < 4:  # it may be overridden, or IR 3 demands this
            graph.input.append(inputs.get(name) or as_input(weight))
    if annotations := source.quantization_annotation:
        present = {*part.inputs, *part.weights, *(n for node in graph.node for n in node.output)}
        graph.quantization_annotation.extend(a for a in annotations if a.tensor_name in present)
    model.functions.extend(_called(whole, graph))
    return model


def _called(whole: Graph, graph: GraphProto) -> list[FunctionProto]:
    """The functions that `graph` calls, and those that they call."""
    called, waiting = set(), [graph] if whole.functions else []
    while waiting:
        for node in all_within(waiting.pop(), NodeProto):
            key = node.domain, node.op_type, node.overload
            if key in whole.functions and key not in called:
                called.add(key)
                waiting.append(whole.functions[key])
    return [function for key, function in whole.functions.items() if key in called]
