"""ONNX Runtime's int8 graph. It fuses a node only between DQ on every input and Q on the output.

What lies between int8 layers is int8 too where it can be, to save the conversions.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir
from onnx import ModelProto
from onnx_ir.passes.common import ShapeInferencePass

from pareflow.graph.nodes import QDQ
from pareflow.graph.rewriting import Rewrite
from pareflow.quantize.dataflow import moves, readers, slope_and_offset
from pareflow.quantize.histogram import Range
from pareflow.quantize.layers import OPERATORS, is_attention
from pareflow.quantize.optimising import EXTENDED, optimised
from pareflow.quantize.qdq import QdqGraph, integers_of
from pareflow.quantize.rounding import grid_for, most_steps, signed_grid
from pareflow.quantize.scheme import Fusion, Scheme

INT8_ONNX = "model.int8.onnx"
_INTEGER_KERNELS = ("QLinearConv", "QGemm", "QLinearMatMul", "MatMulIntegerToFloat")
_SATURATING = ("Relu", "Clip")  # an integer kernel applies these as it rounds its output
_UNARY = ("AveragePool", "GlobalAveragePool", "Sigmoid", "HardSigmoid", "LeakyRelu")
_JOINING = ("Add", "Mul", "Concat")


class OnnxRuntimeScheme(Scheme):
    file, rounds_outputs = INT8_ONNX, True
    runs_as_is = ("portable",)  # which is right on every CPU

    def place(self, graph: QdqGraph, layers: Collection[str]) -> None:
        ShapeInferencePass(strict_mode=False, data_prop=False)(graph.model)
        weighted = {node for node in graph.nodes if node.name in layers and not is_attention(node)}
        wanted = _wanted(graph, weighted)
        for node in graph.nodes:
            output = _after_activation(node)
            if node in weighted:
                graph.round_input(node)
                # A matrix product can give floats, and class scores should not be rounded.
                if node.op_type == "Conv" and graph.range_of(output):
                    graph.round_output(output)
            elif node.name in layers:
                _round_attention(graph, node)
            elif node.op_type in ("Conv", "ConvTranspose", "Gemm"):
                if _before_moves(node.inputs[0]) in graph.grids:
                    _shield(graph, node, 0)  # or it would quantize this layer itself, and coarsely
            elif output in wanted and graph.range_of(output) and _joins_in_int8(graph, node):
                graph.round_output(output)
            elif node.op_type == "Erf":
                _reorder_gelu(node)

    def fusion(self, model: ModelProto, layers: Collection[str]) -> Fusion:
        nodes = optimised(model, EXTENDED).graph.node
        kernels = [node for node in nodes if node.op_type in _INTEGER_KERNELS]
        read = {name for node in kernels for name in node.input}
        return Fusion(
            [layer for layer in layers if integers_of(f"{layer}:weight") in read],
            len(kernels),
            sum(node.op_type in QDQ for node in nodes),
        )


def _wanted(graph: QdqGraph, layers: Collection[ir.Node]) -> set[ir.Value]:
    """Tensors on their way to an int8 layer, and read by no layer that is kept in float."""
    wanted = set[ir.Value]()
    for output in (node.outputs[0] for node in reversed(graph.nodes)):
        nodes = readers(output)
        if all(node in layers for node in nodes if node.op_type in OPERATORS) and any(
            node in layers or (_operands(node) and _after_activation(node) in wanted)
            for node in nodes
        ):
            wanted.add(output)
    return wanted


def _operands(node: ir.Node) -> list[ir.Value | None]:
    """Those that its integer kernel takes in int8. Empty if it has no such kernel."""
    if node.op_type in _JOINING:
        return list(node.inputs)
    return [node.inputs[0]] if node.op_type in _UNARY or moves(node) else []


def _is_pooling(node: ir.Node) -> bool:
    """A ReduceMean over height and width, as PyTorch writes a squeeze-and-excitation's."""
    if node.op_type != "ReduceMean" or not (read := Rewrite(node)).get("keepdims", 1):
        return False
    axes, shape = read.get("axes", read.known(1)), node.outputs[0].shape
    return axes is not None and len(shape or ()) == 4 and {axis % 4 for axis in axes} == {2, 3}


def _after_activation(node: ir.Node) -> ir.Value:
    match readers(node.outputs[0]):
        case [reader] if reader.op_type in _SATURATING and not moves(node):
            return reader.outputs[0]
    return node.outputs[0]


def _joins_in_int8(graph: QdqGraph, node: ir.Node) -> bool:
    """Whether all of its operands are int8. If so, it takes a form that has an integer kernel."""
    if _is_pooling(node) and node.inputs[0] in graph.grids:
        Rewrite(node).end("GlobalAveragePool", node.inputs[0])
    floats = [index for index, value in enumerate(_operands(node)) if value not in graph.grids]
    if node.op_type in ("Add", "Mul") and len(floats) == 1:
        return _store_exactly(graph, node, *floats)
    if floats or not _operands(node):
        return False
    return node.op_type != "HardSigmoid" or _as_saturating_sum(graph, node)


def _store_exactly(graph: QdqGraph, node: ir.Node, index: int) -> bool:
    """Makes an operand int8, if it is a constant that loses nothing by that."""
    if (values := Rewrite(node).known(index)) is None or not np.isfinite(values).all():
        return False
    scale, zero = grid_for(Range(values.min(initial=0), values.max(initial=0)), graph.target)
    if not np.allclose(steps := np.rint(values / scale), values / scale, rtol=0, atol=1e-3):
        return False
    # The kernel is called anew for each repeat of the constant, so that should span a whole row.
    shape = list(node.outputs[0].shape or ())
    if steps.ndim == 3 and len(shape) == 4 and isinstance(shape[3], int):
        steps = np.broadcast_to(steps, (*steps.shape[:2], shape[3]))
    integers = (steps + zero).astype(np.uint8, order="C")
    node.replace_input_with(index, graph.stored(f"{node.name}:operand", integers, scale, int(zero)))
    return True


def _as_saturating_sum(graph: QdqGraph, node: ir.Node) -> bool:
    """HardSigmoid has no integer kernel. Its slope can go in a scale, and its clip in the Q."""
    rewrite, name, value = Rewrite(node), node.name, node.inputs[0]
    slope, offset = map(np.float32, slope_and_offset(node))
    if min(slope, offset) <= 0 or not value or not (dequantize := value.producer()):
        return False
    integers, _, zero = dequantize.inputs
    scale = graph.constant(f"{name}:slope", graph.grids[value].scale * slope)
    sloped = graph.add(f"{name}:sloped", "DequantizeLinear", integers, scale, zero)
    rewrite.end("Add", sloped, graph.stored(f"{name}:offset", np.ones((), np.uint8), offset))
    return True


def _round_attention(graph: QdqGraph, node: ir.Node) -> None:
    """The fast kernel takes uint8 and int8. It would turn int8 to uint8, but for the Clip."""
    graph.round_input(node)
    span, steps, name = graph.range_of(node.inputs[1]), most_steps(graph.target), node.name
    assert span is not None
    origin = _before_moves(node.inputs[1])
    if origin and (source := origin.producer()) and source.op_type in OPERATORS:
        _shield(graph, node, 1)  # that layer has no kernel from uint8 to int8
    integers, *grid = graph.quantized(f"{name}:right", node.inputs[1], signed_grid(span, steps))
    limits = [graph.constant(f"{name}:{limit}", np.int8(limit)) for limit in (-steps, steps)]
    clipped = graph.add(integers_of(f"{name}:weight"), "Clip", integers, *limits)
    node.replace_input_with(1, graph.add(f"{name}:right", "DequantizeLinear", clipped, *grid))


def _shield(graph: QdqGraph, node: ir.Node, index: int) -> None:
    """A Sum of one term is a copy, across which its optimiser moves no Q or DQ."""
    node.replace_input_with(index, graph.add(f"{node.name}:shielded", "Sum", node.inputs[index]))


def _before_moves(value: ir.Value | None) -> ir.Value | None:
    while value and (source := value.producer()) and (moves(source) or source.op_type == "Slice"):
        value = source.inputs[0]
    return value


def _reorder_gelu(erf: ir.Node) -> None:
    """It fuses `(x * (1 + erf)) * 0.5` into one kernel, but not `x * (0.5 * (1 + erf))`."""
    chain = [erf]
    while len(chain) < 4 and len(following := readers(chain[-1].outputs[0])) == 1:
        chain += following
    if [node.op_type for node in chain] == ["Erf", "Add", "Mul", "Mul"]:
        _, add, inner, outer = chain
        at, to = 1 - inner.inputs.index(add.outputs[0]), 1 - outer.inputs.index(inner.outputs[0])
        half, x = inner.inputs[at], outer.inputs[to]
        if half and half.is_initializer() and x is not inner.outputs[0]:
            inner.replace_input_with(at, x)
            outer.replace_input_with(to, half)
            inner.outputs[0].shape = None


SCHEME = OnnxRuntimeScheme()
