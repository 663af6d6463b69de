"""The layers that can run in int8: convolutions and matrix products with constant weights."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, numpy_helper

from pareflow.graph.nodes import attribute

OPERATORS = ("Conv", "Gemm", "MatMul")


@dataclass(frozen=True)
class WeightedNode:
    node: NodeProto
    _weight: TensorProto
    _bias: TensorProto | None

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def label(self) -> str:
        """The PyTorch module's path, where the weight's name tells it."""
        module, _, kind = re.sub(r"Conv[A-Za-z]+Fusion_W_", "", self._weight.name).rpartition(".")
        return module if module and kind == "weight" else self.name

    @property
    def input(self) -> str:
        return str(self.node.input[0])

    @property
    def output(self) -> str:
        return str(self.node.output[0])

    @property
    def axis(self) -> int:
        """The weight's axis of output channels."""
        return 0 if self.node.op_type == "Conv" or attribute(self.node, "transB", 0) else 1

    @property
    def channels(self) -> int:
        return int(self._weight.dims[self.axis])

    @property
    def groups(self) -> int:
        return int(attribute(self.node, "group", 1))

    @property
    def kernel(self) -> list[int]:
        return list(self._weight.dims[2:])

    @property
    def depth(self) -> int:
        """How many products each output sums."""
        return int(math.prod(self._weight.dims)) // self.channels

    @property
    def depthwise(self) -> bool:
        return self._weight.dims[1] == 1 and self.groups == self.channels > 1

    @property
    def has_bias(self) -> bool:
        """Or could be given one."""
        return self.node.op_type != "MatMul"

    def rows(self, weight: NDArray[Any]) -> NDArray[Any]:
        """A view with a filter per row, input channels last, as an integer kernel reads them."""
        return np.moveaxis(weight, 1, -1) if self.kernel else np.moveaxis(weight, self.axis, 0)

    def weight(self) -> NDArray[np.float32]:
        return numpy_helper.to_array(self._weight)

    def bias(self) -> NDArray[np.float32]:
        stored = numpy_helper.to_array(self._bias).reshape(-1) if self._bias else np.float32(0)
        return np.broadcast_to(stored, self.channels)


def find_layers(model: ModelProto) -> list[WeightedNode]:
    constants = {t.name: t for t in model.graph.initializer if t.data_type == TensorProto.FLOAT}
    layers = []
    for node in model.graph.node:
        if node.op_type in OPERATORS and node.domain in ("", "ai.onnx"):
            weight, *bias = (constants.get(name) for name in node.input[1:] if name)
            if weight and None not in bias and _is_plain(node, weight, bias[0] if bias else None):
                layers.append(WeightedNode(node, weight, bias[0] if bias else None))
    return layers


def is_attention(node: ir.Node) -> bool:
    """Or any other matrix product of two activations, unless it picks values or moves them.

    Those that merge tokens do. They are little work, and rounding them would ruin the tokens.
    """
    sources = [value and value.producer() for value in node.inputs]
    if node.op_type != "MatMul" or not all(sources):
        return False
    neighbours = {each.op_type for each in (sources[0], *node.outputs[0].consumers()) if each}
    return not neighbours & {"Cast", "ReduceMax"}


def _is_plain(node: NodeProto, weight: TensorProto, bias: TensorProto | None) -> bool:
    if node.op_type == "Conv":
        return True
    scaled = any(attribute(node, factor, 1) != 1 for factor in ("alpha", "beta"))
    by_row = bias is not None and any(size > 1 for size in bias.dims[:-1])
    return len(weight.dims) == 2 and not (scaled or by_row or attribute(node, "transA", 0))
