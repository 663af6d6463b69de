"""Tiny ONNX models that are awkward to split, each with a cut and inputs."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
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

Array = NDArray[Any]
Shape = Sequence[int | str | None]

FLOAT = TensorProto.FLOAT
OPSET = 18
MATRIX = (2, 4)
IMAGE = (1, 16, 8, 8)


def noise(key: str, shape: Sequence[int], dtype: DTypeLike = np.float32) -> Array:
    """Return normal noise that depends only on the key and the shape."""
    rng = np.random.default_rng(zlib.crc32(key.encode()))
    return rng.standard_normal(shape).astype(dtype)


@dataclass
class Case:
    """A model, where to cut it, and inputs to run it with."""

    model: ModelProto
    cuts: list[list[str]]
    feeds: dict[str, Array] = field(default_factory=lambda: {"x": noise("x", MATRIX)})
    expect: Literal["split", "reject", "inexact", "random"] = "split"
    source_valid: bool = True
    external_data: bool = False


CASES: dict[str, Callable[[], Case]] = {}


def case(function: Callable[[], Case]) -> Callable[[], Case]:
    """Register a case under its function's name."""
    CASES[function.__name__] = function
    return function


def value(name: str, shape: Shape | None = MATRIX, dtype: int = FLOAT) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, dtype, shape)


def const(name: str, data: ArrayLike, dtype: DTypeLike = np.float32) -> TensorProto:
    return numpy_helper.from_array(np.asarray(data, dtype), name)


def weight(name: str, *shape: int) -> TensorProto:
    return const(name, 0.3 * noise(name, shape))


def op(op_type: str, inputs: str, outputs: str, **attributes: Any) -> NodeProto:
    """Make a node from space-separated names; "-" is an omitted optional slot."""
    ins, outs = ([n if n != "-" else "" for n in s.split()] for s in (inputs, outputs))
    name = f"{op_type}_{next(n for n in outs if n)}"
    return helper.make_node(op_type, ins, outs, name=name, **attributes)


def branch(*nodes: NodeProto) -> GraphProto:
    """Make an If branch that returns its last node's output."""
    result = nodes[-1].output[0]
    return helper.make_graph(nodes, f"branch_{result}", [], [value(result)])


def loop_body(*nodes: NodeProto) -> GraphProto:
    """Make a Loop body that turns "state" into its last node's output."""
    return helper.make_graph(
        [op("Identity", "go", "go_on"), *nodes],
        "body",
        [value("i", (), TensorProto.INT64), value("go", (), TensorProto.BOOL), value("state")],
        [value("go_on", (), TensorProto.BOOL), value(nodes[-1].output[0])],
    )


def function(name: str, *nodes: NodeProto, overload: str | None = None) -> FunctionProto:
    """Make a model-local function from "arg" to "ret"."""
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["arg"], ["ret"], nodes, opsets, overload=overload)


def model(
    nodes: Sequence[NodeProto],
    weights: Sequence[TensorProto] = (),
    *,
    inputs: Sequence[ValueInfoProto] | None = None,
    outputs: Sequence[ValueInfoProto] | None = None,
    functions: Sequence[FunctionProto] = (),
    ir: int = 8,
    opset: int = OPSET,
) -> ModelProto:
    """Make a model, by default from float[2,4] "x" to float[2,4] "y"."""
    ins = list(inputs or [value("x")])
    if ir < 4:
        ins += [value(w.name, list(w.dims), w.data_type) for w in weights]
    graph = helper.make_graph(nodes, "case", ins, outputs or [value("y")], weights)
    domains = sorted(({n.domain for n in nodes} | {f.domain for f in functions}) - {""})
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(d, 1) for d in domains)]
    return helper.make_model(graph, ir_version=ir, opset_imports=opsets, functions=functions)


def two_layers(width: int = 4, **options: Any) -> ModelProto:
    """Make x -> MatMul -> a -> Relu -> b -> MatMul -> y."""
    nodes = [op("MatMul", "x w1", "a"), op("Relu", "a", "b"), op("MatMul", "b w2", "y")]
    return model(nodes, [weight("w1", 4, width), weight("w2", width, 4)], **options)


def image_case(
    nodes: Sequence[NodeProto], weights: Sequence[TensorProto], cut: str, **options: Any
) -> Case:
    built = model(
        nodes, weights, inputs=[value("x", IMAGE)], outputs=[value("y", IMAGE)], **options
    )
    return Case(built, [[cut]], {"x": noise("x", IMAGE)})


def conv(source: str, kernel: str, result: str) -> NodeProto:
    return op("Conv", f"{source} {kernel}", result, kernel_shape=[3, 3], pads=[1, 1, 1, 1])


def conv_batchnorm(**attributes: Any) -> tuple[list[NodeProto], list[TensorProto]]:
    nodes = [
        conv("x", "k", "c"),
        op("BatchNormalization", "c gamma beta mean var", "n", **attributes),
        op("Relu", "n", "y"),
    ]
    weights = [weight("k", 16, 16, 3, 3), const("var", np.linspace(0.5, 2, 16))]
    return nodes, weights + [weight(n, 16) for n in ("gamma", "beta", "mean")]


def flag_case(nodes: Sequence[NodeProto], weights: Sequence[TensorProto], cut: str) -> Case:
    """Make a case whose model also takes a boolean "flag", fed as true."""
    built = model(nodes, weights, inputs=[value("x"), value("flag", (), TensorProto.BOOL)])
    feeds = {"x": noise("x", MATRIX), "flag": np.array(True)}
    return Case(built, [[cut]], feeds)


# ---- Graph topology


@case
def plain_chain() -> Case:
    """Control: a straight chain that every splitter should manage."""
    return Case(two_layers(), [["b"]])


@case
def residual_crosses_cut() -> Case:
    """The cut is inside a residual block, so the shortcut crosses it too."""
    nodes = [
        op("Relu", "x", "a"),
        op("MatMul", "a w", "b"),
        op("Tanh", "b", "c"),
        op("Add", "a c", "y"),
    ]
    return Case(model(nodes, [weight("w", 4, 4)]), [["b"]])


@case
def tensor_skips_part() -> Case:
    """Three parts; a tensor of the first is read only by the third."""
    nodes = [op("Relu", "x", "a"), op("Tanh", "a", "b"), op("Exp", "b", "c"), op("Add", "c a", "y")]
    return Case(model(nodes), [["b"], ["c"]])


@case
def early_output() -> Case:
    """A model output is finished before the cut."""
    nodes = [op("Relu", "x", "a"), op("Neg", "a", "aux"), op("Tanh", "a", "b"), op("Exp", "b", "y")]
    return Case(model(nodes, outputs=[value("aux"), value("y")]), [["b"]])


@case
def cut_is_model_output() -> Case:
    """The cut tensor is also a model output."""
    built = two_layers(outputs=[value("b"), value("y")])
    return Case(built, [["b"]])


@case
def unsorted_nodes() -> Case:
    """Nodes are stored out of order: ONNX Runtime accepts that, the checker does not."""
    nodes = [op("Exp", "b", "y"), op("Relu", "x", "a"), op("Tanh", "a", "b")]
    return Case(model(nodes), [["b"]], source_valid=False)


@case
def deep_chain() -> Case:
    """3000 nodes in a row, deeper than Python's recursion limit."""
    names = ["x", *(f"t{i}" for i in range(1, 3000)), "y"]
    nodes = [op("Sin", a, b) for a, b in pairwise(names)]
    return Case(model(nodes), [["t1500"]])


@case
def unnamed_nodes() -> Case:
    """No node has a name."""
    built = two_layers()
    for node in built.graph.node:
        node.ClearField("name")
    return Case(built, [["b"]])


@case
def empty_optional_slots() -> Case:
    """Omitted optional inputs and outputs ("") on both sides of the cut."""
    nodes = [
        op("Clip", "x - top", "a"),
        op("LayerNormalization", "a gain", "b - inv_std"),
        op("Clip", "b - top", "y"),
    ]
    built = model(nodes, [const("top", 0.5), weight("gain", 4)])
    return Case(built, [["b"]])


# ---- Weights and constants


@case
def ir3_initializers_as_inputs() -> Case:
    """IR version 3, where every initializer must also be a graph input."""
    return Case(two_layers(ir=3, opset=7), [["b"]])


@case
def overridable_initializer() -> Case:
    """An input has a default value, and the sample feeds override it."""
    nodes = [op("Relu", "x", "a"), op("Mul", "a gain", "y")]
    built = model(nodes, [const("gain", [1.0])], inputs=[value("x"), value("gain", (1,))])
    return Case(built, [["a"]], {"x": noise("x", MATRIX), "gain": np.array([3], np.float32)})


@case
def shared_initializer() -> Case:
    """One weight is used on both sides of the cut."""
    nodes = [op("MatMul", "x w", "a"), op("Relu", "a", "b"), op("MatMul", "b w", "y")]
    return Case(model(nodes, [weight("w", 4, 4)]), [["b"]])


@case
def shared_constant_node() -> Case:
    """A Constant node and a value computed from it are used on both sides."""
    nodes = [
        op("Constant", "", "c", value=weight("c_value", 4, 4)),
        op("Transpose", "c", "ct"),
        op("MatMul", "x ct", "a"),
        op("MatMul", "a ct", "b"),
        op("MatMul", "b c", "y"),
    ]
    return Case(model(nodes), [["a"]])


@case
def external_data() -> Case:
    """The weights live in a side file."""
    return Case(two_layers(256), [["b"]], external_data=True)


@case
def model_metadata() -> Case:
    """The model carries metadata that its consumers read."""
    built = two_layers()
    helper.set_model_props(built, {"labels": "cat,dog,fox,owl"})
    built.doc_string = "A classifier."
    built.model_version = 7
    return Case(built, [["b"]])


# ---- Control flow and functions


@case
def if_captures_tensor() -> Case:
    """An If branch after the cut reads an outer tensor made before it."""
    then, otherwise = branch(op("Add", "b a", "t")), branch(op("Neg", "b", "e"))
    nodes = [
        op("Relu", "x", "a"),
        op("Tanh", "a", "b"),
        op("If", "flag", "y", then_branch=then, else_branch=otherwise),
    ]
    return flag_case(nodes, [], "b")


@case
def if_captures_initializer() -> Case:
    """An outer weight is read only by the If branch that the feeds do not take."""
    then, otherwise = branch(op("Neg", "a", "t")), branch(op("MatMul", "a w", "e"))
    nodes = [op("Relu", "x", "a"), op("If", "flag", "y", then_branch=then, else_branch=otherwise)]
    return flag_case(nodes, [weight("w", 4, 4)], "a")


@case
def cut_inside_branch() -> Case:
    """The named tensor exists only inside an If branch."""
    then = branch(op("Relu", "x", "inner"), op("Tanh", "inner", "t"))
    nodes = [op("If", "flag", "y", then_branch=then, else_branch=branch(op("Neg", "x", "e")))]
    result = flag_case(nodes, [], "inner")
    result.expect = "reject"
    return result


@case
def nested_local_functions() -> Case:
    """Both parts call model-local functions, one of which calls the other."""
    inner = function("Inner", op("Tanh", "arg", "ret"))
    outer = function("Outer", op("Inner", "arg", "t", domain="local"), op("Add", "t arg", "ret"))
    nodes = [op("Inner", "x", "a", domain="local"), op("Outer", "a", "y", domain="local")]
    return Case(model(nodes, functions=[inner, outer]), [["a"]])


@case
def contrib_op_no_type() -> Case:
    """The cut follows a com.microsoft operator, so ONNX infers no type for it."""
    nodes = [
        op("Gelu", "x", "a", domain="com.microsoft"),
        op("Relu", "a", "b"),
        op("Tanh", "b", "y"),
    ]
    return Case(model(nodes), [["b"]])


@case
def unknown_rank() -> Case:
    """The rank of the cut tensor depends on an input."""
    nodes = [op("Reshape", "x target", "a"), op("Tanh", "a", "b"), op("Reshape", "b back", "y")]
    inputs = [value("x"), value("target", ("rank",), TensorProto.INT64)]
    built = model(nodes, [const("back", MATRIX, np.int64)], inputs=inputs)
    feeds = {"x": noise("x", MATRIX), "target": np.array([2, 2, 2], np.int64)}
    return Case(built, [["a"]], feeds)


@case
def dynamic_dims() -> Case:
    """Symbolic batch and sequence dimensions, which the parts must keep symbolic."""
    shape = ("batch", "seq", 4)
    built = two_layers(inputs=[value("x", shape)], outputs=[value("y", shape)])
    return Case(built, [["b"]], {"x": noise("x", (3, 5, 4))})


@case
def empty_and_scalar_boundary() -> Case:
    """A zero-length tensor and a scalar cross the cut."""
    nodes = [
        op("Greater", "x limit", "big"),
        op("Reshape", "big line", "keep"),
        op("Reshape", "x line", "flat"),
        op("Compress", "flat keep", "picked"),
        op("ReduceMax", "x", "peak", keepdims=0),
        op("Mul", "picked peak", "y"),
    ]
    weights = [const("limit", 100.0), const("line", [-1], np.int64)]
    return Case(model(nodes, weights, outputs=[value("y", ("n",))]), [["picked", "peak"]])


@case
def sequence_boundary() -> Case:
    """A sequence of tensors crosses the cut."""
    nodes = [
        op("SplitToSequence", "x", "pieces", axis=1),
        op("ConcatFromSequence", "pieces", "y", axis=0),
    ]
    built = model(nodes, outputs=[value("y", (8, 1))])
    return Case(built, [["pieces"]])


@case
def string_boundary_map_output() -> Case:
    """Strings cross the cut, and the output is a sequence of maps."""
    nodes = [
        op("Cast", "x", "text", to=TensorProto.STRING),
        op("Cast", "text", "scores", to=FLOAT),
        op("ZipMap", "scores", "y", domain="ai.onnx.ml", classlabels_int64s=[0, 1, 2, 3]),
    ]
    entry = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(FLOAT, []))
    output = helper.make_value_info("y", helper.make_sequence_type_proto(entry))
    return Case(model(nodes, outputs=[output]), [["text"]])


@case
def bfloat16_boundary() -> Case:
    """A bfloat16 tensor, a type that NumPy itself lacks, crosses the cut."""
    nodes = [op("Cast", "x", "a", to=TensorProto.BFLOAT16), op("Cast", "a", "y", to=FLOAT)]
    return Case(model(nodes), [["a"]])


# ---- Numerics


@case
def conv_batchnorm_fusion() -> Case:
    """The cut separates a Conv from the BatchNormalization that would be folded into it."""
    return image_case(*conv_batchnorm(), "c")


@case
def legacy_batchnorm_spatial0() -> Case:
    """MXNet-style spatial=0, which ONNX Runtime runs only after folding it into the Conv."""
    return image_case(*conv_batchnorm(spatial=0), "c", ir=4, opset=7)


@case
def identity_shortcut_fusion() -> Case:
    """The cut feeds an identity shortcut, which changes the fused Conv+Add kernel."""
    nodes = [
        conv("x", "k0", "c0"),
        op("Relu", "c0", "a"),
        conv("a", "k1", "c1"),
        op("Relu", "c1", "r1"),
        op("Conv", "r1 k2 bias", "c2", kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
        op("Add", "a c2", "sum"),
        op("Relu", "sum", "y"),
    ]
    weights = [weight(f"k{i}", 16, 16, 3, 3) for i in range(3)] + [weight("bias", 16)]
    return image_case(nodes, weights, "a")


@case
def qdq_pair() -> Case:
    """The cut separates an operator from the QuantizeLinear that follows it."""
    nodes = [
        op("QuantizeLinear", "x scale zero", "xq"),
        op("DequantizeLinear", "xq scale zero", "xd"),
        op("DequantizeLinear", "wq w_scale zero", "wd"),
        op("MatMul", "xd wd", "m"),
        op("QuantizeLinear", "m scale zero", "mq"),
        op("DequantizeLinear", "mq scale zero", "y"),
    ]
    weights = [
        const("scale", 0.05),
        const("w_scale", 0.01),
        const("zero", 128, np.uint8),
        const("wq", np.clip(128 + 20 * noise("wq", (32, 32)), 0, 255), np.uint8),
    ]
    shape = (64, 32)
    built = model(nodes, weights, inputs=[value("x", shape)], outputs=[value("y", shape)])
    return Case(built, [["m"]], {"x": noise("x", shape)})


@case
def float16_boundary() -> Case:
    """The CPU provider may keep float32 between float16 nodes; a cut forces rounding."""
    half = TensorProto.FLOAT16
    nodes = [op("Exp", "x", "a"), op("Exp", "a", "b"), op("Sin", "b", "y")]
    built = model(nodes, inputs=[value("x", dtype=half)], outputs=[value("y", dtype=half)])
    feeds = {"x": np.linspace(0.1, 1.5, 8).reshape(MATRIX).astype(np.float16)}
    return Case(built, [["b"]], feeds, expect="inexact")


@case
def nan_and_inf_outputs() -> Case:
    """The outputs hold NaN and infinity, which abs(a - b) > tolerance never flags."""
    feeds = {"x": np.array([[-1, 0, 1, 2], [3, -2, 0, 4]], np.float32)}
    return Case(model([op("Log", "x", "a"), op("Neg", "a", "y")]), [["a"]], feeds)


@case
def unseeded_random() -> Case:
    """The model draws unseeded noise, so two runs of the whole already differ."""
    nodes = [op("Relu", "x", "a"), op("RandomNormalLike", "a", "n"), op("Add", "a n", "y")]
    return Case(model(nodes), [["a"]], expect="random")


# ---- More of the same kinds


def sparse(name):
    values, indices = const(name, [2, 3]), const(f"{name}_at", [0, 5], np.int64)
    return helper.make_sparse_tensor(values, indices, [4, 4])


@case
def sparse_weights():
    """A sparse weight on both sides, and a sparse Constant too."""
    nodes = [
        op("Constant", "", "c", sparse_value=sparse("c_value")),
        op("MatMul", "x w", "a"),
        op("MatMul", "a c", "b"),
        op("MatMul", "b w", "d"),
        op("MatMul", "d c", "y"),
    ]
    built = model(nodes)
    built.graph.sparse_initializer.append(sparse("w"))
    return Case(built, [["b"]])


@case
def loop_captures_and_nests():
    """An If inside a Loop reads a tensor from two scopes out, and an external weight."""
    choice = op(
        "If",
        "go",
        "next",
        then_branch=branch(op("MatMul", "state w", "m"), op("Add", "m a", "t")),
        else_branch=branch(op("Neg", "state", "e")),
    )
    nodes = [
        op("Relu", "x", "a"),
        op("Tanh", "a", "b"),
        op("Loop", "count yes b", "y", body=loop_body(choice)),
    ]
    weights = [const("count", 3, np.int64), const("yes", True, bool), weight("w", 4, 4)]
    return Case(model(nodes, weights), [["b"]], external_data=True)


@case
def overloaded_functions():
    """Two functions share a name, and one is called only from a branch."""
    first, second = (
        function("F", op("Tanh", "arg", "ret"), overload="1"),
        function("F", op("Neg", "arg", "ret"), overload="2"),
    )
    calls = [op("F", "x", "a", domain="local"), op("F", "a", "t", domain="local")]
    calls[0].overload, calls[1].overload = "1", "2"
    choice = op(
        "If", "flag", "y", then_branch=branch(calls[1]), else_branch=branch(op("Abs", "a", "e"))
    )
    built = model([calls[0], choice], [const("flag", True, bool)], functions=[first, second], ir=10)
    return Case(built, [["a"]])


@case
def stale_shapes():
    """The batch was made free, and the noted shapes were left as they were."""
    built = two_layers(inputs=[value("x", ("n", 4))], outputs=[value("y", ("n", 4))])
    built.graph.value_info.extend([value("a", (1, 4)), value("b", (1, 4))])
    return Case(built, [["b"]])


@case
def optional_boundary():
    """One optional with a value crosses the cut, and one without."""
    nodes = [
        op("Optional", "x", "some"),
        op("Optional", "", "none", type=helper.make_tensor_type_proto(FLOAT, MATRIX)),
        op("OptionalGetElement", "some", "a"),
        op("OptionalHasElement", "none", "has"),
        op("Where", "has x a", "y"),
    ]
    return Case(model(nodes), [["some", "none"]])


@case
def outputs_that_nothing_computes():
    """An input and a weight are outputs as well, and one node is dead."""
    built = two_layers(outputs=[value("y"), value("x"), value("w1", (4, 4))])
    built.graph.node.append(op("Neg", "a", "unused"))
    return Case(built, [["b"]])


@case
def shared_shape_constant():
    """A Constant with no tensor in it is used on both sides."""
    nodes = [
        op("Constant", "", "s", value_ints=MATRIX),
        op("Reshape", "x s", "a"),
        op("Reshape", "a s", "y"),
    ]
    return Case(model(nodes), [["a"]])


@case
def dropout_in_training():
    """Its mask is random."""
    nodes = [op("Relu", "x", "a"), op("Dropout", "a ratio train", "y")]
    return Case(
        model(nodes, [const("ratio", 0.5), const("train", True, bool)]), [["a"]], expect="random"
    )


@case
def narrow_types_beside_a_sequence():
    """bfloat16 and int4 cross the cut together with a sequence."""
    nodes = [
        op("Cast", "x", "a", to=TensorProto.BFLOAT16),
        op("Cast", "x", "q", to=TensorProto.INT4),
        op("SequenceConstruct", "x", "s"),
        op("Cast", "a", "b", to=FLOAT),
        op("Cast", "q", "c", to=FLOAT),
        op("ConcatFromSequence", "s", "d", axis=0),
        op("Sum", "b c d", "e"),
        op("Cast", "e", "f", to=TensorProto.BFLOAT16),
        op("Cast", "f", "y", to=FLOAT),
    ]
    return Case(model(nodes, ir=10, opset=21), [["a", "q", "s"], ["f"]])


@case
def cut_after_a_prepared_weight():
    """The first part reads no input."""
    nodes = [op("Transpose", "w", "t"), op("MatMul", "x t", "y")]
    return Case(model(nodes, [weight("w", 4, 4)]), [["t"]])


@case
def dropout_in_inference():
    """It has the input that could make it random, set to false."""
    built = dropout_in_training().model
    built.graph.initializer[1].CopyFrom(const("train", False, bool))
    return Case(built, [["a"]])


def write_case(name, folder):
    built = CASES[name]()
    folder.mkdir(parents=True, exist_ok=True)
    options = {"location": "model.data", "size_threshold": 0}
    onnx.save(
        built.model, folder / "model.onnx", save_as_external_data=built.external_data, **options
    )
    np.savez(folder / "inputs.npz", **built.feeds)
    return built
