"""Recognising attention's queries, keys and values: a linear layer's columns, split into heads.

Exporters spell that split in many ways, so its nodes are run on a probe, to see what they do.
"""

import math
from itertools import product
from typing import NamedTuple, cast

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from pareflow.arrays import Array, Arrays
from pareflow.graph.rewriting import Rewrite

AS_QUERIES, AS_KEYS = (0, 2, 1, 3), (0, 2, 3, 1)  # from batch × tokens × heads × depth
_SPLITTING = ("Gather", "Mul", "Reshape", "Slice", "Split", "Squeeze", "Transpose")


class Heads(NamedTuple):
    projection: ir.Value
    width: int  # of all of that
    columns: range
    shape: tuple[int, int, int]  # tokens × heads × depth
    axes: tuple[int, ...]
    scale: float


def as_heads(operand: ir.Value | None) -> Heads | None:
    """None if it is made in any other way, or its number of tokens is not fixed."""
    source, first = operand, None
    while source and (node := source.producer()) and node.op_type in _SPLITTING:
        source, first = node.inputs[0], node
    if not (operand and source and first and first.op_type == "Reshape"):
        return None
    shape, width = Rewrite(first).known(1), _width_of(source)
    if shape is None or len(shape) < 4 or min(shape[1:]) < 1 or math.prod(shape[2:]) != width:
        return None
    batch, tokens, *_, count, depth = shape.tolist()
    probe = np.random.default_rng(0).uniform(1, 2, (batch if batch > 0 else 2, tokens, width))
    if (result := _run(source, operand, probe.astype(np.float32))) is None:
        return None
    for start, axes in product(range(0, width, count * depth), (AS_QUERIES, AS_KEYS)):
        columns = range(start, start + count * depth)
        split = probe[..., columns].reshape(-1, tokens, count, depth).transpose(axes)
        scale = float(result.flat[0] / split.flat[0]) if split.shape == result.shape else 0
        if scale and np.allclose(scale * split, result, rtol=1e-5, atol=0):
            return Heads(source, width, columns, (tokens, count, depth), axes, scale)
    return None


def _run(source: ir.Value, result: ir.Value, probe: Array) -> Array | None:
    """None if the result depends on more than the source, or needs another batch size."""
    assert source.graph is not None
    try:
        steps = ir.Model(ir.convenience.extract(source.graph, [source], [result]), ir_version=8)
        evaluator = ReferenceEvaluator(ir.to_proto(steps))
        return cast(Arrays, evaluator.run(None, {str(source.name): probe}))[0]
    except (ValueError, IndexError):
        return None


def _width_of(value: ir.Value) -> int:
    """Of a linear layer's output, with or without its bias. 0 for anything else."""
    node = value.producer()
    if node and node.op_type == "Add":
        terms = (term.producer() for term in node.inputs if term)
        node = next((each for each in terms if each and each.op_type == "MatMul"), None)
    weight = Rewrite(node).known(1) if node and node.op_type == "MatMul" else None
    return int(weight.shape[1]) if weight is not None and weight.ndim == 2 else 0
