"""The graphs that TensorRT 8 is given. tests/gpu gives them to it."""

import engine_cases
import networks
import numpy as np
import onnx
import pytest
from onnx_models import Builder, error, run

from pareflow.backends.tensorrt.build_graph import BuildGraph, build_graph
from pareflow.backends.tensorrt.config import BuildConfig
from pareflow.backends.tensorrt.inputs import made_up_inputs, signature_of
from pareflow.backends.tensorrt.int8 import SCHEME
from pareflow.backends.tensorrt.spec import BuildSpec
from pareflow.backends.tensorrt.tensorrt8 import weakly_typed
from pareflow.errors import PareflowError
from pareflow.graph.nodes import attribute
from pareflow.graph.opsets import portable
from pareflow.models.export import export_onnx
from pareflow.quantize.candidates import plainly_rounded
from pareflow.quantize.float_model import FloatModel
from pareflow.quantize.histogram import Range


def network_for(file, version=(8, 6)):
    signature = signature_of((model := onnx.load(file)).graph, [2], {})
    graph = build_graph(file, model, signature, "fp16", None, file.parent, threads=1)
    network = weakly_typed(
        graph, BuildSpec(file.with_name("parsed.onnx"), signature, BuildConfig()), version
    )
    return network, made_up_inputs(signature, 2, None, {})[0]


@pytest.mark.parametrize("version", [(8, 5), (8, 6)])
@pytest.mark.parametrize("case", engine_cases.REWRITTEN)
def test_each_is_valid_at_opset_17_and_computes_the_same(tmp_path, case, version):
    network, images = network_for(file := case(tmp_path / "m.onnx"), version)
    onnx.checker.check_model(model := onnx.load(network.file), full_check=True)
    assert [opset.version for opset in model.opset_import if not opset.domain] == [17]
    for ours, expected in zip(run(model, images), run(file, images), strict=True):
        assert error(ours, expected) < 1e-5
    operators = {node.op_type for node in model.graph.node}
    assert version == (8, 6) or "LayerNormalization" not in operators


def test_only_layers_that_would_overflow_are_held_to_float32(tmp_path):
    network, _ = network_for(engine_cases.past_float16(tmp_path / "m.onnx"))
    held = [n.op_type for n in onnx.load(network.file).graph.node if n.name in network.in_float32]
    assert (network.flags, held) == (("fp16",), ["Conv", "Relu", "Conv"])


def test_int8_convolutions_state_their_kernels_shape(tmp_path):
    b = Builder()
    source = FloatModel.load(b.save(tmp_path / "m.onnx", b.conv(b.images, 16, kernel=5)))
    onnx.save(plainly_rounded(source.model, {"pixels": Range(-2, 2)}, SCHEME), tmp_path / "q.onnx")
    graph = BuildGraph(tmp_path / "q.onnx", "int8", [], None)
    spec = BuildSpec(
        tmp_path / "parsed.onnx", signature_of(source.model.graph, [1], {}), BuildConfig()
    )
    network = weakly_typed(graph, spec, (8, 6))
    (conv,) = (node for node in onnx.load(network.file).graph.node if node.op_type == "Conv")
    assert (attribute(conv, "kernel_shape", None), network.flags) == ([5, 5], ("int8", "fp16"))


def test_what_opset_17_cannot_say_is_named(tmp_path):
    b = Builder()
    pads = b.constant([0, 0, 1, 1] * 2, dtype=np.int64)
    padded = b.op("Pad", b.images, pads, mode="wrap", name="around")
    with pytest.raises(PareflowError, match=r"cannot express around \(Pad\)"):
        network_for(b.save(tmp_path / "m.onnx", padded, opset=19))


def model_of(body, functions):
    return onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["" : 20, "own" : 1]>
        g (float[2, 4, 6, 1] x) => (float[a, b, c, d] y) {{ {body} }} {functions}"""
    )


@pytest.mark.parametrize(
    ("body", "lowers"),
    [
        ('y = Gelu <approximate = "tanh"> (x)', True),
        ("y = AveragePool <kernel_shape = [2, 1], dilations = [1, 1]> (x)", True),
        ("y = AveragePool <kernel_shape = [2, 1], dilations = [2, 1]> (x)", False),
        ('y = ReduceMean(x, "")', True),
        ("y = own.Mean(x)", True),
        ("y = DFT(x)", False),
        ("b = Greater(x, x) m = ReduceMax(b) y = Cast <to = 1> (m)", False),
    ],
)
def test_a_graph_is_lowered_only_where_its_meaning_stays(body, lowers):
    mean = """<domain: "own", opset_import: ["" : 20]>
    Mean (x) => (y) { axes = Constant <value_ints = [2]> () y = ReduceMean(x, axes) }"""
    model = onnx.shape_inference.infer_shapes(model_of(body, functions=mean))
    onnx.checker.check_model(lowered := portable(model), full_check=True)
    assert lowered.opset_import[0].version == (17 if lowers else 20)
    x = np.random.default_rng(0).standard_normal((2, 4, 6, 1), np.float32)
    np.testing.assert_allclose(run(lowered, x)[0], run(model, x)[0], atol=1e-5)


def test_constants_of_two_rewrites_get_names_of_their_own(tmp_path):
    b = Builder()
    mean = b.op("ReduceMean", b.op("Gelu", b.images), b.constant([2], dtype=np.int64))
    unit = b.op("LayerNormalization", mean, b.constant(np.ones(16)))
    network, images = network_for(file := b.save(tmp_path / "m.onnx", unit, opset=20), (8, 5))
    assert error(run(network.file, images)[0], run(file, images)[0]) < 1e-4


def test_our_exports_need_no_rewriting(tmp_path):
    export_onnx(networks.load("residual"), tmp_path / "m.onnx")
    model = onnx.load(tmp_path / "m.onnx")
    (mean,) = (node for node in model.graph.node if node.op_type == "ReduceMean")
    assert (model.opset_import[0].version, len(mean.input)) == (17, 1)
