"""The graphs that TensorRT 8 is given. tests/gpu gives them to it."""

import engine_cases
import networks
import numpy as np
import onnx
import pytest
from onnx_models import Builder, error, run

from pareflow.engines.graphs import BuildGraph, build_graph
from pareflow.engines.inputs import made_up_inputs, signature_of
from pareflow.engines.tensorrt8 import weakly_typed
from pareflow.errors import PareflowError
from pareflow.models.export import export_onnx
from pareflow.models.graphs import attribute
from pareflow.quantize.candidates import plainly_rounded
from pareflow.quantize.histogram import Range
from pareflow.quantize.source import Source


def network_for(file, version=(8, 6)):
    signature = signature_of((model := onnx.load(file)).graph, [2], {})
    graph = build_graph(file, model, signature, "fp16", None, file.parent, threads=1)
    network = weakly_typed(graph, file.with_name("parsed.onnx"), version)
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
    source = Source.load(b.save(tmp_path / "m.onnx", b.conv(b.images, 16, kernel=5)))
    onnx.save(plainly_rounded(source.model, {"pixels": Range(-2, 2)}), tmp_path / "q.onnx")
    graph = BuildGraph(tmp_path / "q.onnx", "int8", [], None)
    network = weakly_typed(graph, tmp_path / "parsed.onnx", (8, 6))
    (conv,) = (node for node in onnx.load(network.file).graph.node if node.op_type == "Conv")
    assert (attribute(conv, "kernel_shape", None), network.flags) == ([5, 5], ("int8", "fp16"))


def test_what_opset_17_cannot_say_is_named(tmp_path):
    b = Builder()
    pads = b.constant([0, 0, 1, 1] * 2, dtype=np.int64)
    padded = b.op("Pad", b.images, pads, mode="wrap", name="around")
    with pytest.raises(PareflowError, match=r"cannot express around \(Pad\)"):
        network_for(b.save(tmp_path / "m.onnx", padded, opset=19))


def test_our_exports_need_no_rewriting(tmp_path):
    export_onnx(networks.load("residual"), tmp_path / "m.onnx")
    model = onnx.load(tmp_path / "m.onnx")
    (mean,) = (node for node in model.graph.node if node.op_type == "ReduceMean")
    assert (model.opset_import[0].version, len(mean.input)) == (17, 1)
