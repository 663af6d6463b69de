"""Rewriting an ONNX graph in the older forms that X2Paddle converts and PaddleSlim quantizes."""

import numpy as np
import onnx_ir as ir
from onnx import ModelProto, shape_inference
from onnx_ir.passes.common import RemoveUnusedNodesPass

from pareflow.graph.opsets import lower_opset, state_kernel_shapes
from pareflow.graph.rewriting import Rewrite, spell_out_layer_normalization

_OPSET = 13


def lowered(model: ModelProto) -> ModelProto:
    """What no rule covers is left to X2Paddle, and to the comparison with ONNX Runtime."""
    graph = (converted := ir.from_proto(shape_inference.infer_shapes(model))).graph
    lower_opset(converted)
    state_kernel_shapes(converted)
    for node in list(graph):
        _drop_later_attributes(node)
        if rule := _RULES.get(node.op_type):
            rule(Rewrite(node))
    RemoveUnusedNodesPass()(converted)
    _rename(graph)
    converted.opset_imports.clear()
    converted.opset_imports[""], converted.ir_version = _OPSET, 7
    converted.metadata_props.clear()
    return ir.to_proto(converted)


def _drop_later_attributes(node: ir.Node) -> None:
    """Where they change nothing. `allowzero` matters only for empty tensors."""
    for name, attribute in list(node.attributes.items()):
        is_off = name in ("training_mode", "noop_with_empty_axes") and not attribute.value
        if is_off or name in ("allowzero", "num_outputs"):
            del node.attributes[name]


def _clip(r: Rewrite) -> None:
    """As opset 6 had it: Paddle's oneDNN kernel ignores limits that are tensors."""
    limits = {"min": -1e38, "max": 1e38}
    for index, (name, value) in enumerate(zip(limits, r.inputs[1:], strict=False), 1):
        if value and (known := r.known(index)) is None:
            return
        limits[name] = float(known.item()) if value else limits[name]
    r.end("Clip", r.inputs[0], **limits)


def _pool(r: Rewrite) -> None:
    """X2Paddle would take absent strides to be the kernel's size."""
    strides = r.get("strides", [1] * len(r.get("kernel_shape", [])))
    r.node.attributes.add(ir.AttrInt64s("strides", strides))
    if set(r.get("dilations", [1])) == {1}:
        r.node.attributes.pop("dilations", None)


def _shape(r: Rewrite) -> None:
    if r.node.attributes:
        limits = [r.get("start", 0)], [r.get("end", 8)]
        r.end("Slice", r.add("Shape", r.inputs[0]), *map(r.constant, limits))


def _slice(r: Rewrite) -> None:
    """`To the end` is the largest int64, and Paddle's limits are int32."""
    for index in (1, 2):
        if (limits := r.known(index)) is not None:
            r.node.replace_input_with(index, r.constant(limits.clip(-(2**30), 2**30)))


def _squeeze(r: Rewrite) -> None:
    if len(r.inputs) == 1 and r.inputs[0] and (shape := r.inputs[0].shape) is not None:
        r.end("Squeeze", r.inputs[0], r.constant(np.flatnonzero([size == 1 for size in shape])))


def _gemm(r: Rewrite) -> None:
    """PaddleSlim takes the wrong axis of a transposed weight for its channels."""
    if (weight := r.known(1)) is None or r.get("transA", 0) or r.get("beta", 1) != 1:
        return
    weight = np.float32(r.get("alpha", 1)) * (weight.T if r.get("transB", 0) else weight)
    if len(r.inputs) > 2 and r.inputs[2]:
        r.end("Add", r.add("MatMul", r.inputs[0], r.constant(weight)), r.inputs[2])
    else:
        r.end("MatMul", r.inputs[0], r.constant(weight))


def _hard_swish(r: Rewrite) -> None:
    r.end("Mul", r.inputs[0], r.add("HardSigmoid", r.inputs[0], alpha=1 / 6, beta=0.5))


_RULES = {
    "AveragePool": _pool,
    "Clip": _clip,
    "Gemm": _gemm,
    "HardSwish": _hard_swish,
    "LayerNormalization": spell_out_layer_normalization,
    "MaxPool": _pool,
    "Shape": _shape,
    "Slice": _slice,
    "Squeeze": _squeeze,
}


def _rename(graph: ir.Graph) -> None:
    """X2Paddle writes these names into a Python program, which it then runs."""
    weights = list(graph.initializers.values())
    graph.initializers.clear()
    graph.name = "model"
    values = [*graph.inputs, *weights, *(value for node in graph for value in node.outputs)]
    for number, value in enumerate(values):
        value.name = f"t{number}_"  # it matches some names by their beginning
    graph.inputs[0].name = "images"
    for weight in weights:
        graph.register_initializer(weight)
    for node in graph:
        node.name = None
