"""Replacing one node of an ONNX graph with others."""

from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir


class Rewrite:
    """Adds nodes in front of `node`, and makes it the last of them."""

    def __init__(self, node: ir.Node) -> None:
        assert node.graph is not None
        self.graph, self.node, self.inputs = node.graph, node, list(node.inputs)

    def get(self, attribute: str, default: Any) -> Any:
        return found.value if (found := self.node.attributes.get(attribute)) else default

    def known(self, index: int) -> Any:
        """The input's value, or None if it is absent or computed."""
        value = self.inputs[index] if index < len(self.inputs) else None
        tensor = None if value is None else ir.convenience.get_const_tensor(value)
        return None if tensor is None else tensor.numpy()

    def constant(self, values: Any) -> ir.Value:
        taken = self.graph.initializers
        name = next(f"lowered {n}" for n in count(len(taken)) if f"lowered {n}" not in taken)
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


def spell_out_layer_normalization(r: Rewrite) -> None:
    if r.get("axis", -1) != -1 or len(r.node.outputs) > 1:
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
