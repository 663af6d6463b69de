"""Editing and running ONNX graphs."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import onnx
import onnxruntime
from onnx import ModelProto, NodeProto, TensorProto, helper

from pareflow.errors import PareflowError
from pareflow.models.graphs import reads
from pareflow.runtimes.onnx_runtime import failure_reason, session_options

BASIC = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC  # gives standard operators only
EXTENDED = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED


def readers_of(nodes: Iterable[NodeProto]) -> dict[str, list[NodeProto]]:
    readers = defaultdict(list)
    for node in nodes:
        for name in dict.fromkeys(reads(node)):
            readers[name].append(node)
    return readers


def rebuilt(
    model: ModelProto,
    nodes: Sequence[NodeProto],
    constants: Iterable[TensorProto] = (),
    outputs: Sequence[str] | None = None,
) -> ModelProto:
    """`model` with other nodes, and only the constants that they read."""
    graph = model.graph
    declared = (
        graph.output if outputs is None else list(map(helper.make_empty_tensor_value_info, outputs))
    )
    needed = {name for node in nodes for name in reads(node)} | {value.name for value in declared}
    kept = [tensor for tensor in (*graph.initializer, *constants) if tensor.name in needed]
    result = ModelProto(
        ir_version=model.ir_version,
        producer_name="pareflow",
        opset_import=model.opset_import,
        metadata_props=model.metadata_props,
        functions=model.functions,
    )
    result.graph.name = graph.name
    result.graph.input.extend(graph.input)
    result.graph.output.extend(declared)
    result.graph.node.extend(nodes)
    result.graph.initializer.extend(kept)
    return result


def open_session(
    model: ModelProto,
    threads: int,
    *,
    simulated: bool = False,
    options: onnxruntime.SessionOptions | None = None,
) -> onnxruntime.InferenceSession:
    """On the CPU. `simulated` rounds as the Q/DQ nodes say, and then computes in float."""
    options = options or session_options(threads)
    options.add_session_config_entry("session.disable_quant_qdq", str(int(simulated)))
    # Spinning threads would take the cores from NumPy, which works between the calls.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
    except Exception as error:  # its exceptions share no other base
        raise PareflowError(
            f"ONNX Runtime cannot load the model: {failure_reason(error)}."
        ) from error


def optimised(model: ModelProto, level: onnxruntime.GraphOptimizationLevel) -> ModelProto:
    """The graph that ONNX Runtime makes of `model`."""
    options = session_options(threads=1)
    options.graph_optimization_level = level
    options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "optimised.onnx"))
        open_session(model, threads=1, options=options)
        return onnx.load(options.optimized_model_filepath)
