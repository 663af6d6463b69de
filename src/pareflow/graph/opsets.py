"""Moving a graph to a later opset, or back to 17, the last that older runtimes read."""

import numpy as np
import onnx_ir as ir
from onnx import AttributeProto, ModelProto, defs, helper, version_converter
from onnx_ir.passes.common import InlinePass, RemoveUnusedNodesPass

from pareflow.errors import PareflowError, first_line
from pareflow.graph.rewriting import Rewrite

PORTABLE_OPSET = 17
# Choices that later opsets added to attributes that 17 has too.
_LATER_CHOICES = {
    "GridSample": ("mode", {"linear", "cubic"}),
    "Pad": ("mode", {"wrap"}),
    "Resize": ("coordinate_transformation_mode", {"half_pixel_symmetric"}),
    "ScatterElements": ("reduction", {"max", "min"}),
    "ScatterND": ("reduction", {"max", "min"}),
}


def at_least_opset(model: ModelProto, wanted: int, purpose: str) -> ModelProto:
    opset = max((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), default=0)
    if opset >= wanted:
        return model
    try:
        converted = version_converter.convert_version(model, wanted)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise PareflowError(
            f"{purpose} needs opset {wanted}, and ONNX cannot convert this model from {opset}: "
            f"{first_line(error)}. Export it with a later opset."
        ) from error
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", wanted)])
    converted.ir_version = max(converted.ir_version, needed)
    return converted


def portable(model: ModelProto) -> ModelProto:
    """At opset 17 if that can hold it: TensorRT 8 misreads 18's reductions, and says nothing."""
    state_kernel_shapes(lowered := ir.from_proto(model))
    return model if lower_opset(lowered) else ir.to_proto(lowered)


def state_kernel_shapes(model: ir.Model) -> None:
    """ONNX lets the weight imply it, but X2Paddle needs it, as does TensorRT 8 for int8."""
    for node in model.graph.all_nodes():
        if node.op_type == "Conv" and (weight := node.inputs[1]) and weight.shape is not None:
            sizes = [size for size in weight.shape[2:] if isinstance(size, int)]
            if "kernel_shape" not in node.attributes and len(sizes) == len(weight.shape) - 2:
                node.attributes.add(ir.AttrInt64s("kernel_shape", sizes))


def lower_opset(model: ir.Model) -> list[ir.Node]:
    """To 17, in place, which ONNX's converter cannot do. Returns the nodes that 17 cannot hold."""
    if (opset := model.opset_imports.get("", 0)) <= PORTABLE_OPSET:
        return []
    InlinePass()(model)
    model.functions.clear()  # those that nothing called
    nodes = [node for node in model.graph.all_nodes() if not node.domain]
    stuck = [node for node in nodes if not _lower(Rewrite(node), opset)]
    model.opset_imports[""], model.ir_version = PORTABLE_OPSET, 8
    RemoveUnusedNodesPass()(model)
    return stuck


def _lower(r: Rewrite, opset: int) -> bool:
    node, operator = r.node, r.node.op_type
    if operator == "Gelu":
        return _gelu(r)
    if not defs.has(operator, PORTABLE_OPSET):
        return False
    old, new = (defs.get_schema(operator, version) for version in (PORTABLE_OPSET, opset))
    for name in node.attributes.keys() - old.attributes:
        if _changes_nothing(node.attributes[name], new.attributes[name].default_value):
            del node.attributes[name]
    if operator == "Split":
        _split(r)
    elif operator.startswith("Reduce") and "axes" in old.attributes:
        _reduce(r)
    elif old.attributes.keys() - new.attributes:  # now an input, perhaps with another default
        return False
    name, choices = _LATER_CHOICES.get(operator, ("", set()))
    fits = node.attributes.keys() <= old.attributes.keys() and _takes_inputs(old, node)
    return fits and r.get(name, None) not in choices


def _changes_nothing(attribute: ir.Attr, default: AttributeProto) -> bool:
    if attribute.name == "dilations":
        return set(attribute.value) == {1}
    return bool(default.type and attribute.value == ir.serde.deserialize_attribute(default).value)


def _takes_inputs(schema: defs.OpSchema, node: ir.Node) -> bool:
    return len(node.inputs) <= schema.max_input and all(
        f"tensor({value.type.dtype.name.lower()})" in formal.types
        for formal, value in zip(schema.inputs, node.inputs, strict=False)
        if value and isinstance(value.type, ir.TensorType)
    )


def _reduce(r: Rewrite) -> None:
    """The axes were an attribute."""
    if not any(r.inputs[1:]):
        r.node.resize_inputs(1)
    elif (axes := r.known(1)) is not None and axes.size:
        r.end(r.node.op_type, r.inputs[0], axes=axes.tolist(), keepdims=r.get("keepdims", 1))


def _split(r: Rewrite) -> None:
    """The last part could not be shorter unless the sizes were given."""
    count, axis, whole = r.get("num_outputs", None), r.get("axis", 0), r.inputs[0]
    if count and whole and whole.shape is not None and isinstance(size := whole.shape[axis], int):
        sizes = np.diff(np.arange(count) * -(-size // count), append=size)
        r.end("Split", whole, *([r.constant(sizes)] if size % count else []), axis=axis)


def _gelu(r: Rewrite) -> bool:
    if not (x := r.inputs[0]) or x.dtype is None:
        return False
    dtype = x.dtype.numpy()

    def number(value: float) -> ir.Value:
        return r.constant(np.array(value, dtype))

    if r.get("approximate", "none") == "none":
        curve = r.add("Erf", r.add("Div", x, number(2**0.5)))
    else:
        cubic = r.add("Add", x, r.add("Mul", r.add("Pow", x, number(3)), number(0.044715)))
        curve = r.add("Tanh", r.add("Mul", cubic, number((2 / np.pi) ** 0.5)))
    r.end("Mul", r.add("Mul", x, r.add("Add", curve, number(1))), number(0.5))
    return True
