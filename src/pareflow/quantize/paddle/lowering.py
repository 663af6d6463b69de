"""Rewriting an ONNX graph in the older forms that X2Paddle converts and PaddleSlim quantizes."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import ModelProto, shape_inference
from onnx_ir.passes.common import RemoveUnusedNodesPass

_OPSET = 13
# Attributes of later opsets, or that X2Paddle refuses outright, and the value that changes nothing.
_NEUTRAL: dict[str, Any] = {
    "noop_with_empty_axes": 0,
    "training_mode": 0,
    "antialias": 0,
    "keep_aspect_ratio_policy": "stretch",
    "saturate": 1,
}


def lowered(model: ModelProto) -> ModelProto:
    """What no rule covers is left to X2Paddle, and to the comparison with ONNX Runtime."""
    graph = (converted := ir.from_proto(shape_inference.infer_shapes(model))).graph
    for node in list(graph):
        for name, value in _NEUTRAL.items():
            if name in node.attributes and node.attributes[name].value == value:
                del node.attributes[name]
        if rule := _RULES.get("Reduce" if node.op_type.startswith("Reduce") else node.op_type):
            rule(_Rewrite(graph, node))
    RemoveUnusedNodesPass()(converted)
    _rename(graph)
    converted.opset_imports.clear()
    converted.opset_imports[""], converted.ir_version = _OPSET, 7
    converted.metadata_props.clear()
    return ir.to_proto(converted)


class _Rewrite:
    """Adds nodes in front of `node`, and makes it the last of them."""

    def __init__(self, graph: ir.Graph, node: ir.Node) -> None:
        self.graph, self.node, self.inputs = graph, node, list(node.inputs)

    def get(self, attribute: str, default: Any) -> Any:
        return found.value if (found := self.node.attributes.get(attribute)) else default

    def known(self, index: int) -> Any:
        """The input's value, or None if it is absent or computed."""
        value = self.inputs[index] if index < len(self.inputs) else None
        return value.const_value.numpy() if value and value.const_value is not None else None

    def constant(self, values: Any) -> ir.Value:
        name = f"lowered {len(self.graph.initializers)}"
        tensor = ir.tensor(np.array(values, order="C"), name=name)
        self.graph.register_initializer(value := ir.val(name, const_value=tensor))
        return value

    def add(self, operator: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        self.graph.insert_before(self.node, node := ir.node(operator, inputs, attributes))
        return node.outputs[0]

    def end(self, operator: str, *inputs: ir.Value | None, **attributes: Any) -> None:
        self.node.op_type = operator
        self.node.resize_inputs(len(inputs))
        for index, value in enumerate(inputs):
            self.node.replace_input_with(index, value)
        self.node.attributes.clear()
        self.node.attributes.update(
            {a.name: a for a in ir.convenience.convert_attributes(attributes)}
        )


def _clip(r: _Rewrite) -> None:
    """As opset 6 had it: Paddle's oneDNN kernel ignores limits that are tensors."""
    limits = {"min": -1e38, "max": 1e38}
    for index, (name, value) in enumerate(zip(limits, r.inputs[1:], strict=False), 1):
        if value and (known := r.known(index)) is None:
            return
        limits[name] = float(known.item()) if value else limits[name]
    r.end("Clip", r.inputs[0], **limits)


def _conv(r: _Rewrite) -> None:
    if (weight := r.known(1)) is not None:
        r.node.attributes.add(ir.AttrInt64s("kernel_shape", weight.shape[2:]))


def _pool(r: _Rewrite) -> None:
    """X2Paddle would take absent strides to be the kernel's size."""
    strides = r.get("strides", [1] * len(r.get("kernel_shape", [])))
    r.node.attributes.add(ir.AttrInt64s("strides", strides))
    if set(r.get("dilations", [1])) == {1}:
        r.node.attributes.pop("dilations", None)


def _reshape(r: _Rewrite) -> None:
    r.node.attributes.pop("allowzero", None)  # matters only for empty tensors


def _split(r: _Rewrite) -> None:
    r.node.attributes.pop("num_outputs", None)


def _shape(r: _Rewrite) -> None:
    if r.node.attributes:
        limits = [r.get("start", 0)], [r.get("end", 8)]
        r.end("Slice", r.add("Shape", r.inputs[0]), *map(r.constant, limits))


def _slice(r: _Rewrite) -> None:
    """`To the end` is the largest int64, and Paddle's limits are int32."""
    for index in (1, 2):
        if (limits := r.known(index)) is not None:
            r.node.replace_input_with(index, r.constant(limits.clip(-(2**30), 2**30)))


def _squeeze(r: _Rewrite) -> None:
    if len(r.inputs) == 1 and r.inputs[0] and (shape := r.inputs[0].shape) is not None:
        r.end("Squeeze", r.inputs[0], r.constant(np.flatnonzero([size == 1 for size in shape])))


def _reduce(r: _Rewrite) -> None:
    if r.node.op_type == "ReduceSum" or (axes := r.known(1)) is None:
        return
    r.end(r.node.op_type, r.inputs[0], axes=axes.tolist(), keepdims=r.get("keepdims", 1))


def _gemm(r: _Rewrite) -> None:
    """PaddleSlim takes the wrong axis of a transposed weight for its channels."""
    if (weight := r.known(1)) is None or r.get("transA", 0) or r.get("beta", 1) != 1:
        return
    weight = np.float32(r.get("alpha", 1)) * (weight.T if r.get("transB", 0) else weight)
    if len(r.inputs) > 2 and r.inputs[2]:
        r.end("Add", r.add("MatMul", r.inputs[0], r.constant(weight)), r.inputs[2])
    else:
        r.end("MatMul", r.inputs[0], r.constant(weight))


def _hard_swish(r: _Rewrite) -> None:
    r.end("Mul", r.inputs[0], r.add("HardSigmoid", r.inputs[0], alpha=1 / 6, beta=0.5))


def _layer_normalization(r: _Rewrite) -> None:
    if r.get("axis", -1) != -1:
        return
    values, scale, *shift = r.inputs
    centred = r.add("Sub", values, r.add("ReduceMean", values, axes=[-1]))
    variance = r.add("ReduceMean", r.add("Mul", centred, centred), axes=[-1])
    epsilon = r.constant(np.array([r.get("epsilon", 1e-5)], np.float32))
    unit = r.add("Div", centred, r.add("Sqrt", r.add("Add", variance, epsilon)))
    if any(shift):
        r.end("Add", r.add("Mul", unit, scale), *shift)
    else:
        r.end("Mul", unit, scale)


_RULES = {
    "AveragePool": _pool,
    "Clip": _clip,
    "Conv": _conv,
    "Gemm": _gemm,
    "HardSwish": _hard_swish,
    "LayerNormalization": _layer_normalization,
    "MaxPool": _pool,
    "Reduce": _reduce,
    "Reshape": _reshape,
    "Shape": _shape,
    "Slice": _slice,
    "Split": _split,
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
