"""What each runtime makes of its int8 graph."""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st
from networks import classifier
from networks import transformer as vision_transformer
from onnx_models import Builder, error, resnet, run
from quantizing import constants, prepared, quantized

from pareflow.backends import INT8_BACKENDS
from pareflow.models.export import export_onnx
from pareflow.models.token_merging import merge_tokens
from pareflow.quantize.candidates import Candidates
from pareflow.quantize.judge import Judge
from pareflow.quantize.optimising import EXTENDED, optimised
from pareflow.quantize.scheme import find_scheme

ONNX_RUNTIME, OPENVINO, TENSORRT = map(find_scheme, ("onnxruntime", "openvino", "tensorrt"))
HARD = {"alpha": 1 / 6}
GAINS = np.append(30, np.ones(15)).reshape(16, 1, 1, 1)  # one channel that needs equalizing


def gated(b, x, gate, by=None):
    return b.op("Mul", x, b.op(gate, by or x, **(HARD if gate == "HardSigmoid" else {})))


def excited(b, x, gate):
    """Squeeze-and-excitation, as PyTorch exports it."""
    mean = b.op("ReduceMean", x, b.constant([-1, -2], dtype=int))
    return gated(b, x, gate, b.conv(b.op("Relu", b.conv(mean, 8, 1)), x[1], 1))


def mobile(b, gate, gains=1):
    x = gated(b, b.conv(b.images, 16, gains=gains), gate)
    x = gated(b, b.conv(x, 16, groups=16, gains=1 / gains), gate)
    return b.conv(excited(b, x, gate), 8, 1)


def transformer(b):
    """One head of attention over 64 tokens, then a GELU as PyTorch exports it."""

    def linear(x):
        return b.op("MatMul", x, b.constant(b.random.normal(0, 0.2, (16, 16))))

    x = b.op(
        "Reshape", b.conv(b.images, 16, strides=[2, 2]), b.constant([-1, 1, 16, 64], dtype=int)
    )
    x = b.op("Transpose", x, perm=[0, 1, 3, 2])
    scores = b.op("MatMul", linear(x), b.op("Transpose", linear(x), perm=[0, 1, 3, 2]))
    x = linear(b.op("MatMul", b.op("Softmax", b.op("Div", scores, b.constant(4))), linear(x)))
    erf = b.op("Add", b.op("Erf", b.op("Div", x, b.constant(np.sqrt(2)))), b.constant(1))
    return linear(b.op("Mul", x, b.op("Mul", b.constant(0.5), erf)))


def kernels(model):
    return Counter(node.op_type for node in optimised(model, EXTENDED).graph.node)


def whole(model, scheme, target="portable"):
    candidates = Candidates(model, scheme, target)
    return candidates.graph(candidates.layers)


@pytest.mark.parametrize("equalized", [False, True])
@pytest.mark.parametrize("gate", ["Sigmoid", "HardSigmoid"])
def test_onnx_runtime_stays_in_int8_through_gates(tmp_path, crops, unseen, gate, equalized):
    b = Builder()
    file = b.save(tmp_path / "m.onnx", mobile(b, gate, GAINS if equalized else 1))
    model = prepared(file, crops)
    graph = whole(model.equalized(True) if equalized else model, ONNX_RUNTIME)
    found = kernels(graph)
    assert {name: n for name, n in found.items() if not name.startswith("QLinear")} == {
        "QuantizeLinear": 1,
        "DequantizeLinear": 1,
    }
    assert found["QLinearGlobalAveragePool"] == 1
    assert (found["QLinearMul"] > 3) == equalized  # which gives a gate its true values back
    assert error(run(graph, unseen)[0], run(file, unseen)[0]) < 0.06


def test_channels_that_are_even_already_get_no_kernel_to_equalize_them(tmp_path, crops):
    b = Builder()
    model = prepared(b.save(tmp_path / "m.onnx", mobile(b, "Sigmoid")), crops)
    assert kernels(whole(model.equalized(True), ONNX_RUNTIME))["QLinearMul"] == 3


@pytest.mark.parametrize(("factors", "exact"), [([3], True), (np.geomspace(1e-3, 1, 8), False)])
def test_a_constant_becomes_int8_only_if_that_loses_nothing(tmp_path, crops, factors, exact):
    b = Builder()
    x = b.op("Relu", b.conv(b.images, 8))
    x = b.op("Mul", x, b.constant(np.reshape(factors, (-1, 1, 1))))
    found = kernels(whole(prepared(b.save(tmp_path / "m.onnx", b.conv(x, 8)), crops), ONNX_RUNTIME))
    assert (found["QLinearMul"], found["Mul"]) == (exact, not exact)


@pytest.mark.parametrize(("target", "steps"), [("portable", 64), ("vnni", 127)])
def test_onnx_runtime_multiplies_attention_in_int8(tmp_path, crops, unseen, target, steps):
    b = Builder()
    file = b.save(tmp_path / "m.onnx", transformer(b))
    record = quantized(file, crops, target=target, max_loss=None)
    assert record.graphs["onnxruntime"].int8_share == record.graphs["openvino"].int8_share == 1
    assert len(record.graphs["tensorrt"].in_float) == 2
    model = optimised(graph := onnx.load(tmp_path / ONNX_RUNTIME.file), EXTENDED)
    found, values = kernels(graph), constants(model)
    assert (found["Gelu"], found["MatMul"], found["FusedMatMul"]) == (1, 0, 0)
    # uint8 on the right would miss the VNNI kernel, and over 64 steps could saturate without it.
    limits = [values[node.input[2]] for node in model.graph.node if node.op_type == "Clip"]
    assert [(limit.dtype, limit) for limit in limits] == [(np.int8, steps)] * 2
    assert error(run(graph, unseen, target == "vnni")[0], run(file, unseen)[0]) < 0.1


def test_the_guard_can_keep_attention_in_float(tmp_path, crops):
    b = Builder()
    gains = np.append(1000, np.ones(7)).reshape(8, 1, 1)
    x = b.op("Tanh", b.conv(b.images, 8))
    product = b.op("MatMul", b.op("Mul", x, b.constant(gains)), x, name="product")
    record = quantized(b.save(tmp_path / "m.onnx", product), crops)
    for backend in ("onnxruntime", "openvino"):
        assert [layer.in_float for layer in record.graphs[backend].layers] == [None, "sensitive"]


def test_tensorrt_keeps_activations_whole_and_the_pooling_of_an_excitation_in_float(
    tmp_path, crops
):
    b = Builder()
    x = b.op("Relu", b.conv(mobile(b, "Sigmoid", GAINS), 8))
    model = prepared(b.save(tmp_path / "m.onnx", excited(b, x, "Sigmoid")), crops)
    nodes = whole(model.equalized(TENSORRT.rounds_outputs), TENSORRT).graph.node
    makers = {node.output[0]: node.op_type for node in nodes}
    assert {makers[node.input[0]] for node in nodes if node.op_type == "Sigmoid"} == {"Conv"}
    assert [makers[n.input[0]] for n in nodes if n.op_type == "ReduceMean"] == ["Mul", "Relu"]


# OpenVINO reads its limit on instructions once, so each run takes a process.
IN_OPENVINO = """
import sys
import numpy as np
from pareflow.backends.openvino.library import openvino_core
images, core = np.load(sys.argv[1]), openvino_core()
for file in sys.argv[2:]:
    (model := core.read_model(file)).reshape(list(images.shape))
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    details = [node.get_rt_info() for node in compiled.get_runtime_model().get_ordered_ops()]
    kernels = [[d[key].astype(str) for key in ("layerType", "runtimePrecision")] for d in details]
    np.savez(file, output=compiled([images])[0], kernels=kernels)
"""


def in_openvino(files, images, instructions="ALL"):
    """For each file, its output and the count of its kernels, by operator and type."""
    np.save(inputs := files[0].with_name("images.npy"), images)
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": instructions}
    subprocess.run([sys.executable, "-c", IN_OPENVINO, inputs, *files], env=environment, check=True)
    results = [np.load(f"{file}.npz") for file in files]
    return [(each["output"], Counter(map(" ".join, each["kernels"]))) for each in results]


@pytest.mark.parametrize("gate", ["Sigmoid", "HardSigmoid"])
def test_openvino_fuses_activations_into_integer_kernels(tmp_path, crops, unseen, gate):
    b = Builder()
    file = b.save(tmp_path / "m.onnx", mobile(b, gate, GAINS))
    graph = whole(prepared(file, crops).equalized(False), OPENVINO)
    onnx.checker.check_model(graph)
    onnx.save(graph, tmp_path / "q.onnx")
    ((output, found),) = in_openvino([tmp_path / "q.onnx"], unseen)
    assert found["Convolution u8"] == 5
    assert not [name for name in found if name.startswith(("Convolution f", "HardSigmoid"))]
    assert found["Subgraph f32"] + found["Eltwise f32"] <= 3  # the input's Q, and the excitation
    assert error(output, run(file, unseen)[0]) < 0.05


def test_openvino_pools_and_adds_in_int8(tmp_path, crops, unseen):
    b = Builder()
    file = b.save(tmp_path / "m.onnx", b.conv(resnet(b), 8))
    quantized(file, crops, backends=["openvino"])
    assert [each.name for each in tmp_path.glob("model.*")] == [OPENVINO.file]
    ((output, found),) = in_openvino([tmp_path / OPENVINO.file], unseen)
    assert (found["Convolution u8"], found["Pooling u8"]) == (6, 1)
    assert found["Subgraph f32"] + found["Eltwise f32"] <= 1  # the input's Q
    assert error(output, run(file, unseen)[0]) < 0.05


def attending(b, swapped=False):
    """Two heads from one projection, whose queries, keys and values differ much in size."""

    def ints(*values):
        return b.constant(values, dtype=int)

    x = b.op("Reshape", b.conv(b.images, 32, strides=[2, 2]), ints(-1, 32, 64))
    x = b.op("Tanh", b.op("Transpose", x, perm=[0, 2, 1]))
    weight = b.random.normal(0, 0.2, (32, 96)) * np.repeat([0.05, 20, 1], 32)
    x = b.op("MatMul", x, b.constant(weight))
    x = b.op("Reshape", x, ints(-1, 64, *((2, 3) if swapped else (3, 2)), 16))
    x = b.op("Transpose", x, perm=[3, 0, 2, 1, 4] if swapped else [2, 0, 3, 1, 4])
    queries, keys, values = (b.op("Gather", x, b.constant(n, dtype=int)) for n in range(3))
    keys = b.op("Transpose", keys, perm=[0, 1, 3, 2])
    scores = b.op("MatMul", b.op("Mul", queries, b.constant(0.5)), keys)
    return b.op("MatMul", b.op("Softmax", scores), values)


@pytest.mark.parametrize("swapped", [False, True])
def test_openvino_rounds_heads_at_their_projection_if_they_lie_as_usual(
    tmp_path, crops, unseen, swapped
):
    b = Builder()
    file = b.save(tmp_path / "m.onnx", attending(b, swapped))
    graph = whole(prepared(file, crops), OPENVINO)
    onnx.checker.check_model(graph, full_check=True)
    onnx.save(graph, rounded := tmp_path / "q.onnx")
    # The convolution, the projection and the softmax's output; and the three, together or apart.
    assert sum(node.op_type == "QuantizeLinear" for node in graph.graph.node) == 4 + 2 * swapped
    for instructions in ("ALL", "AVX2"):
        ((output, found),) = in_openvino([rounded], unseen, instructions)
        assert error(output, run(rounded, unseen, simulated=True)[0]) < 0.01
        assert error(output, run(file, unseen)[0]) < 0.08
        assert swapped or found["Transpose i8"]


@pytest.mark.parametrize("kept", [1, 0.7])
def test_the_heads_of_an_exported_transformer_are_recognised(tmp_path, crops, unseen, kept):
    merge_tokens(module := vision_transformer(), kept)
    export_onnx(classifier(module), file := tmp_path / "m.onnx")
    graph = whole(prepared(file, crops), OPENVINO)
    stretched = [node for node in graph.graph.node if node.name.endswith(":stretched:Mul")]
    assert len(stretched) == len(module.blocks)
    assert error(run(graph, unseen, simulated=True)[0], run(file, unseen)[0]) < 0.1


def test_without_vnni_only_the_portable_graph_is_right_in_openvino(tmp_path, crops, unseen):
    def bright(channels, kernel, groups):
        b = Builder()
        x = b.op("Sigmoid", b.conv(b.images, channels, gains=20))  # mostly 0 or 255
        return b, b.conv(x, 32, kernel, groups)

    def attention():
        b = Builder()
        x = b.op("Tanh", b.conv(b.images, 8, gains=20))  # mostly at either end
        return b, b.op("MatMul", x, b.op("Transpose", x, perm=[0, 1, 3, 2]))

    files = []
    for b, output in (bright(16, 3, 1), bright(3, 3, 1), bright(18, 1, 2), attention()):
        model = prepared(b.save(tmp_path / "m.onnx", output), crops)
        for target in ("portable", "vnni"):
            candidates = Candidates(model, OPENVINO, target)
            files.append(tmp_path / f"{len(files)}.onnx")
            onnx.save(candidates.graph(candidates.layers[1:]), files[-1])
    errors = [
        error(output, run(file, unseen, simulated=True)[0])
        for file, (output, _) in zip(files, in_openvino(files, unseen, "AVX2"), strict=True)
    ]
    assert max(errors[::2]) < 1e-3
    if os.uname().machine == "x86_64":
        assert errors[1] > 1e-2


@st.composite
def networks(draw):
    b = Builder(draw(st.integers(0, 99)))
    tensors = [b.conv(b.images, 8)]
    for _ in range(draw(st.integers(2, 8))):
        x, other = tensors[-1], draw(st.sampled_from(tensors))
        kind = draw(
            st.sampled_from(["conv", "conv", "grouped", "unary", "clip", "pool", "join", "gate"])
        )
        if kind in ("conv", "grouped"):
            groups = 1 if kind == "conv" else draw(st.sampled_from([2, 8]))
            x = b.conv(x, 8, draw(st.sampled_from([1, 3])), groups)
        elif kind == "unary":
            x = b.op(draw(st.sampled_from(["Relu", "HardSwish", "Sigmoid", "LeakyRelu"])), x)
        elif kind == "gate":
            gate = draw(st.sampled_from(["Sigmoid", "HardSigmoid"]))
            x = draw(st.sampled_from([gated, excited]))(b, x, gate)
        elif kind == "clip":
            x = b.op("Clip", x, b.constant(draw(st.sampled_from([0, -1]))), b.constant(6))
        elif kind == "pool":
            operator = draw(st.sampled_from(["MaxPool", "AveragePool"]))
            x = b.op(operator, x, kernel_shape=[3, 3], pads=[1] * 4)
        elif (operator := draw(st.sampled_from(["Add", "Mul", "Concat"]))) == "Concat":
            x = b.conv(b.op("Concat", x, other, channels=16, axis=1), 8)
        else:
            x = b.op(operator, x, other)
        tensors.append(x)
    return b, [b.conv(tensors[-1], 4), *draw(st.lists(st.sampled_from(tensors), max_size=1))]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(networks(), st.sets(st.integers(0, 5)), st.sampled_from(INT8_BACKENDS))
def test_on_any_graph_equalizing_changes_nothing_and_every_chosen_layer_fuses(
    crops, network, floats, backend
):
    b, outputs = network
    note([(node.op_type, *node.input) for node in b.nodes])
    images, scheme = np.stack(list(crops.fit)), find_scheme(backend)
    with tempfile.TemporaryDirectory() as folder:
        file = b.save(Path(folder, "m.onnx"), *outputs)
        expected, model = run(file, images), prepared(file, crops).equalized(scheme.rounds_outputs)
    assert max(map(error, run(model.model, images), expected)) < 1e-5
    candidates = Candidates(model, scheme, "portable")
    layers = [name for index, name in enumerate(candidates.layers) if index not in floats]
    graph = candidates.graph(layers)
    onnx.checker.check_model(graph)
    assert len(candidates.layers) == sum(node.op_type == "Conv" for node in b.nodes)
    if scheme is ONNX_RUNTIME:
        assert kernels(graph)["QLinearConv"] == len(layers)
    assert max(map(error, run(graph, images, candidates.simulated), expected)) < 0.15


def test_the_products_that_merge_tokens_stay_in_float(tmp_path, crops):
    merge_tokens(module := vision_transformer(), 0.7)
    export_onnx(classifier(module), tmp_path / "m.onnx")
    assert len(prepared(tmp_path / "m.onnx", crops).attention) == 2 * len(module.blocks)
    # Merging sorts tokens, which must not be taken for a detector's choice of boxes.
    assert list(Judge(onnx.load(tmp_path / "m.onnx"), crops, 1)._expected) == ["scores"]
