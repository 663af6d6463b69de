"""Attention in int8. OpenVINO fuses both products and the softmax if no zero point is used.

Queries, keys and values are rounded as they leave their projection, whose kernel then writes
int8, and are split into heads in the ways that need the least copying.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product

import numpy as np
import onnx_ir as ir

from pareflow.graph.heads import AS_QUERIES, Heads, as_heads
from pareflow.quantize.histogram import Range
from pareflow.quantize.qdq import QdqGraph
from pareflow.quantize.rounding import most_steps, signed_grid

_Operand = tuple[ir.Node, int]


def round_attention(graph: QdqGraph, products: Sequence[ir.Node]) -> None:
    projected: dict[tuple[ir.Value, int], dict[_Operand, Heads]] = defaultdict(dict)
    for node, index in product(products, (0, 1)):
        if heads := as_heads(node.inputs[index]):
            projected[heads.projection, len(heads.columns)][node, index] = heads
        else:
            _round_operand(graph, node, index)
    for operands in projected.values():
        _round_projection(graph, operands)


def _round_operand(graph: QdqGraph, node: ir.Node, index: int) -> None:
    operand, name = node.inputs[index], f"{node.name}:{index}"
    span = _span(graph, operand)
    if index:
        node.replace_input_with(1, _like_weights(graph, name, operand, span))
    elif span.low < 0:
        node.replace_input_with(0, graph.rounded(name, operand, signed_grid(span)))
    else:
        graph.round_input(node)


def _round_projection(graph: QdqGraph, operands: dict[_Operand, Heads]) -> None:
    """One grid must serve all the columns, so each operand's are stretched to fill it."""
    (node, index), first = next(iter(operands.items()))
    peaks, name = np.zeros(first.width, np.float32), f"{node.name}:{index}:stretched"
    for (node, index), heads in operands.items():
        peak = (_span(graph, node.inputs[index]).magnitude or 1) / abs(heads.scale)
        peaks[heads.columns] = peaks[heads.columns].clip(peak)
    stretch = graph.constant(f"{name}:by", 1 / np.where(peaks, peaks, 1))
    stretched = graph.add(name, "Mul", first.projection, stretch)
    rounded = _like_weights(graph, f"{name}:rounded", stretched, Range(-1, 1))
    for (node, index), heads in operands.items():
        name = f"{node.name}:{index}"
        scale = graph.constant(f"{name}:scale", heads.scale * peaks[heads.columns.start])
        split = _split(graph, name, rounded, heads)
        node.replace_input_with(index, graph.add(name, "Mul", split, scale))


def _like_weights(graph: QdqGraph, name: str, value: ir.Value | None, span: Range) -> ir.Value:
    if graph.target == "portable":
        limit = np.float32(span.magnitude)
        limits = graph.constant(f"{name}:low", -limit), graph.constant(f"{name}:high", limit)
        value = graph.add(f"{name}:clipped", "Clip", value, *limits)
    return graph.rounded(name, value, signed_grid(span, most_steps(graph.target)))


def _split(graph: QdqGraph, name: str, projection: ir.Value, heads: Heads) -> ir.Value:
    def step(label: str, operator: str, value: ir.Value, *lists: Sequence[int]) -> ir.Value:
        given = (graph.constant(f"{name}:{label}{n}", each) for n, each in enumerate(lists))
        return graph.add(f"{name}:{label}", operator, value, *given)

    (tokens, count, depth), columns = heads.shape, heads.columns
    part = step("part", "Slice", projection, [columns.start], [columns.stop], [-1])
    if heads.axes == AS_QUERIES:
        split = step("split", "Reshape", part, [-1, *heads.shape])
        return graph.add(f"{name}:moved", "Transpose", split, perm=AS_QUERIES)
    # Only from channels-last to channels-first does it have a fast kernel.
    image = step("image", "Reshape", part, [-1, 1, tokens, len(columns)])
    moved = graph.add(f"{name}:moved", "Transpose", image, perm=(0, 3, 1, 2))
    return step("split", "Reshape", moved, [-1, count, depth, tokens])


def _span(graph: QdqGraph, operand: ir.Value | None) -> Range:
    span = graph.range_of(operand)
    assert span is not None
    return span
