"""The three graphs, and the accuracy guard."""

import itertools
from collections import Counter

import numpy as np
import onnx
import photographs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_models import Builder, error, resnet, run
from quantizing import constants, prepared, quantized

from pareflow.errors import PareflowError
from pareflow.images.preprocessing import Preprocessing
from pareflow.models.artifact import onnx_artifact
from pareflow.quantize.cache import Cache
from pareflow.quantize.candidates import Candidates
from pareflow.quantize.config import QuantizeConfig
from pareflow.quantize.guard import _is_better, fewest_to_keep
from pareflow.quantize.judge import Judge
from pareflow.quantize.optimising import EXTENDED, optimised
from pareflow.quantize.quantizer import quantize
from pareflow.quantize.record import Quantization
from pareflow.quantize.scheme import find_scheme
from pareflow.tasks.estimation import estimate_loss, sampled
from pareflow.tasks.task import LossEstimate

INT8, TENSORRT, HALF = (f"model.{kind}.onnx" for kind in ("int8", "int8.tensorrt", "fp16.tensorrt"))


def judged(expected, actual):
    return estimate_loss(*(sampled(x, len(x)) for x in (expected, actual)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory, crops):
    b, folder = Builder(), tmp_path_factory.mktemp("resnet")
    quantized(b.save(folder / "model.onnx", b.head(resnet(b))), crops)
    return folder


@pytest.mark.parametrize(("name", "tolerance"), [(INT8, 0.01), (TENSORRT, 0.02), (HALF, 0.001)])
def test_each_graph_is_valid_and_answers_as_the_float_one(folder, unseen, name, tolerance):
    model, original = onnx.load(folder / name), onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert (model.graph.input, model.graph.output) == (original.graph.input, original.graph.output)
    (actual,), (expected,) = run(model, unseen, simulated=name != INT8), run(original, unseen)
    assert 0 < error(actual, expected) < tolerance


def test_every_layer_is_stored_as_int8_and_runs_in_an_integer_kernel(folder):
    model, record = onnx.load(folder / INT8), Quantization.load(folder).graphs["onnxruntime"]
    assert [x.dtype for x in constants(model).values() if x.ndim > 1] == [np.int8] * 6
    operators = Counter(node.op_type for node in optimised(model, EXTENDED).graph.node)
    assert (operators["QLinearConv"], operators["QGemm"], operators["QLinearAdd"]) == (5, 1, 2)
    assert not {"Conv", "FusedConv", "Gemm"} & operators.keys()
    assert (record.integer_kernels, record.int8_share, record.in_float) == (6, 1, [])
    macs = {layer.name: layer.macs for layer in record.layers}
    assert (macs["stem"], macs["shortcut"], macs["fc"]) == (256 * 16 * 27, 64 * 24 * 16, 240)
    assert all(0 < layer.error < 0.03 for layer in record.layers)


def test_tensorrts_graph_is_symmetric_with_float_biases_and_rounded_shortcuts(folder):
    model = onnx.load(folder / TENSORRT)
    values, makers = constants(model), {node.output[0]: node for node in model.graph.node}
    rounded = {name for name, node in makers.items() if node.op_type == "DequantizeLinear"}
    for node in model.graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            assert values[node.input[2]].dtype == np.int8
            assert not values[node.input[2]].any()
        elif node.op_type in ("Conv", "Gemm"):
            assert {*node.input[:2]} <= rounded
            assert values[node.input[2]].dtype == np.float32
    additions = [node.input for node in model.graph.node if node.op_type == "Add"]
    assert [[name in rounded for name in inputs] for inputs in additions] == [
        [False, True],
        [True, False],
    ]
    (pooling,) = (node for node in model.graph.node if node.op_type == "GlobalAveragePool")
    assert pooling.input[0] in rounded


@pytest.mark.parametrize("name", [TENSORRT, HALF, INT8])
def test_tensorrt_builds_its_graphs_and_would_refuse_onnx_runtimes(folder, name):
    tensorrt = pytest.importorskip("tensorrt_rtx")
    logger = tensorrt.Logger(tensorrt.Logger.INTERNAL_ERROR)
    builder = tensorrt.Builder(logger)
    network, config = builder.create_network(0), builder.create_builder_config()
    parser = tensorrt.OnnxParser(network, logger)
    assert onnx.load(folder / name).opset_import[0].version == (18 if name == INT8 else 17)
    assert parser.parse((folder / name).read_bytes()) == (name != INT8)
    if name != INT8:
        profile = builder.create_optimization_profile()
        profile.set_shape("pixels", *[(1, 3, 16, 16)] * 3)
        config.add_optimization_profile(profile)
        assert builder.build_serialized_network(network, config).nbytes


@pytest.mark.parametrize(("channels", "kernel", "groups"), [(3, 3, 1), (16, 3, 1), (18, 1, 2)])
def test_the_brightest_input_saturates_no_kernel(tmp_path, crops, channels, kernel, groups):
    b = Builder()
    x = b.op("Sigmoid", b.conv(b.images, channels, gains=20))  # mostly 0 or 255
    model = prepared(b.save(tmp_path / "m.onnx", b.conv(x, 32, kernel, groups, name="c")), crops)

    def pair_sums(target):
        candidates = Candidates(model, find_scheme("onnxruntime"), target)
        weights = candidates.corrected[candidates.layers[1]].rounded.weights.integers
        rows = weights.transpose(0, 2, 3, 1).reshape(32, -1).astype(int)
        return candidates.graph(candidates.layers[1:]), np.abs(rows[:, :-1:2] + rows[:, 1::2])

    (graph, portable), (_, vnni) = pair_sums("portable"), pair_sums("vnni")
    assert 255 * portable.max() < 2**15 < 255 * vnni.max()
    images = next(crops.batches(48))
    (real,), (exact,) = run(graph, images), run(graph, images, simulated=True)
    assert np.mean(real != exact) < 0.002


def test_biases_take_back_the_mean_error_and_feedback_shrinks_the_rest(tmp_path, crops):
    b = Builder()
    shifted = b.op("Add", b.images, b.constant(3))
    file = b.save(tmp_path / "m.onnx", b.conv(shifted, 16, kernel=5))
    model, images = prepared(file, crops), np.stack(list(crops.fit))

    def errors(corrected):
        candidates = Candidates(model, find_scheme("tensorrt"), "portable")
        candidates.corrected = dict(candidates.corrected)
        for name, each in candidates.corrected.items():
            if not corrected:
                plain = each.rounded._replace(bias=each.rounded.layer.bias())
                candidates.corrected[name] = each._replace(rounded=plain)
        difference = (
            run(candidates.graph(candidates.layers), images, True)[0] - run(file, images)[0]
        )
        return np.abs(difference.mean(axis=(0, 2, 3))).max(), difference.std(axis=(0, 2, 3)).mean()

    (mean, spread), (uncorrected_mean, _) = errors(True), errors(False)
    model.feedback.clear()
    model.corrected.cache_clear()
    assert mean < uncorrected_mean / 50
    assert spread < 0.9 * errors(True)[1]


def test_a_dead_filter_keeps_its_bias(tmp_path, crops, unseen):
    b = Builder()
    x = b.conv(b.images, 4, gains=np.array([1, 1e-9, 0, 1]).reshape(4, 1, 1, 1))
    x = b.op("Add", x, b.constant(np.array([0, 2, -3, 0]).reshape(4, 1, 1)))
    quantized(b.save(tmp_path / "m.onnx", x), crops, max_loss=None)
    (output,) = run(tmp_path / INT8, unseen)
    np.testing.assert_allclose(output[:, 1:3].mean(axis=(0, 2, 3)), [2, -3], atol=0.05)


def lopsided(b, activation):
    """One channel is 250 times as wide as the rest, and the next layer undoes that."""
    gains = np.append(250, np.ones(15))
    x = b.op("Relu", b.conv(b.images, 16, name="before"))
    x = b.op(activation, b.conv(x, 16, gains=gains.reshape(16, 1, 1, 1), name="widens"))
    x = b.conv(x, 16, groups=16, gains=1 / gains.reshape(16, 1, 1, 1), name="narrows")
    return b.conv(b.op("Relu", x), 16, name="after")


@pytest.mark.parametrize(
    ("activation", "in_float"), [("Relu", []), ("HardSwish", []), ("Abs", ["widens", "narrows"])]
)
def test_the_guard_mends_what_plain_int8_breaks(tmp_path, crops, unseen, activation, in_float):
    b = Builder()
    file = b.save(tmp_path / "m.onnx", lopsided(b, activation))
    (expected,) = run(file, unseen)
    assert quantized(file, crops, max_loss=None).graphs["onnxruntime"].loss > 20
    assert error(run(tmp_path / INT8, unseen)[0], expected) > 0.4

    record = quantized(file, crops)
    assert record.graphs["onnxruntime"].in_float == in_float
    assert record.graphs["onnxruntime"].integer_kernels == 4 - len(in_float)
    assert record.graphs["tensorrt"].in_float == in_float[1:]  # it does not round a layer's output
    for name, graph in {
        INT8: record.graphs["onnxruntime"],
        TENSORRT: record.graphs["tensorrt"],
    }.items():
        assert graph.loss <= 1 < 20 < graph.unguarded_loss
        assert error(run(tmp_path / name, unseen, name == TENSORRT)[0], expected) < 0.1
    kept = sum(
        layer.macs for layer in record.graphs["onnxruntime"].layers if layer.name in in_float
    )
    assert record.graphs["onnxruntime"].int8_share == 1 - kept / (256 * 16 * 9 * (3 + 16 + 1 + 16))


@pytest.mark.parametrize(
    ("activation", "room", "equalized"),
    [("Relu", 1.5, True), ("Relu", 2.5, False), ("HardSwish", 1.5, False)],
)
def test_near_the_limit_channels_are_equalized_if_that_adds_no_node(
    tmp_path, crops, activation, room, equalized
):
    b = Builder()
    file = b.save(tmp_path / "m.onnx", lopsided(b, activation))

    def record(max_loss):
        config = QuantizeConfig(backends=["onnxruntime"]).model_copy(update={"max_loss": max_loss})
        quantize(onnx_artifact(file), crops, config, tmp_path)
        return Quantization.load(tmp_path).graphs["onnxruntime"]

    plain = record(None).loss
    guarded = record(room * plain)
    assert (guarded.balanced, guarded.loss < plain / 2) == (equalized, equalized)


@pytest.mark.parametrize(("limit", "equalized"), [(1, True), (0.8, False)])
def test_one_changed_answer_decides_against_equalizing_only_at_the_limit(limit, equalized):
    evened, plain = LossEstimate(0.9, 0.2, 99), LossEstimate(0.7, 0.7, 100)
    assert _is_better(evened, plain, limit) == equalized


@pytest.mark.parametrize("steady", [False, True])
def test_a_steady_guard_keeps_no_layer_in_float_for_a_changed_answer(
    tmp_path, crops, monkeypatch, steady
):
    b, losses = Builder(), iter([LossEstimate(5, 0.1, 99)] * 2)
    monkeypatch.setattr(
        "pareflow.quantize.judge.worst", lambda _: next(losses, LossEstimate(0, 0, 100))
    )
    model = onnx_artifact(b.save(tmp_path / "m.onnx", lopsided(b, "Relu")))
    quantize(model, crops, QuantizeConfig(backends=["onnxruntime"]), tmp_path, steady=steady)
    assert (Quantization.load(tmp_path).graphs["onnxruntime"].int8_share == 1) == steady


def test_a_limit_of_nothing_keeps_everything_in_float(tmp_path, crops):
    b = Builder()
    record = quantized(b.save(tmp_path / "m.onnx", resnet(b)), crops, max_loss=0).graphs[
        "onnxruntime"
    ]
    assert (record.int8_share, record.integer_kernels, round(record.loss, 6)) == (0, 0, 0)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 50), min_size=1, max_size=7), st.integers(0, 100))
def test_where_losses_add_up_no_smaller_set_of_float_layers_would_do(losses, limit):
    alone = {str(index): loss for index, loss in enumerate([*losses, limit + 1])}

    def loss(kept):
        return sum(value for name, value in alone.items() if name not in kept)

    kept = fewest_to_keep(alone, loss, limit)
    assert loss(kept) <= limit
    assert all(loss(fewer) > limit for fewer in itertools.combinations(alone, len(kept) - 1))


def test_a_layer_that_only_looks_sensitive_goes_back_to_int8():
    alone = {"a": 9, "b": 8, "c": 7, "d": 0}
    assert fewest_to_keep(alone, lambda kept: 5 * (not {"a", "c"} <= {*kept}), 1) == ["a", "c"]


@pytest.mark.parametrize("noise", [0.3, 0.6])
def test_the_estimated_loss_is_the_top1_that_a_calibrated_model_loses(noise):
    random = np.random.default_rng(0)
    logits = random.normal(0, 6, (200_000, 10))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    moved = logits + random.normal(0, noise, logits.shape)
    lost = 100 * (
        np.mean(logits.argmax(axis=1) == labels) - np.mean(moved.argmax(axis=1) == labels)
    )
    assert judged(logits[:2000], moved[:2000]).loss == pytest.approx(lost, rel=0.3)


def test_the_loss_is_the_same_for_probabilities_and_is_not_hidden_by_an_unsure_model():
    logits, moved = np.random.default_rng(0).normal(size=(2, 200, 10))
    chances = [np.exp(x) / np.exp(x).sum(axis=1, keepdims=True) for x in (logits, moved)]
    loss = judged(logits, moved).loss
    assert loss > 50
    assert judged(*chances).loss == pytest.approx(loss)
    assert judged(logits / 1e4, moved / 1e4).loss == pytest.approx(loss)
    assert judged(logits, np.where(logits > 3, np.nan, logits)).loss == 100


@pytest.mark.parametrize("shape", [(4,), (6, 50), (50, 6)], ids=["a box", "anchors last", "first"])
def test_large_steady_values_do_not_hide_ruined_small_ones(shape):
    expected = np.random.default_rng(0).uniform(size=(16, *shape))
    actual, axis = expected[::-1].copy(), 1 + shape.index(min(shape))
    for values in (expected, actual):
        np.moveaxis(values, axis, -1)[..., 0] = np.linspace(600, 9000, 16).reshape(
            -1, *[1] * (len(shape) - 1)
        )
    assert judged(expected, actual).loss > 50


def test_a_large_output_is_judged_in_every_channel(tmp_path, crops):
    def model(gains):
        b = Builder()
        x = b.op("Resize", b.images, ("",), b.constant([1, 1, 14, 14]))
        x = b.op("Mul", b.op("Transpose", x, perm=[0, 2, 3, 1]), b.constant(gains))
        return onnx.load(b.save(tmp_path / "m.onnx", x))

    judge = Judge(model([1, 1, 1]), crops.check, threads=1)
    for gains in np.ones((3, 3)) - np.eye(3):
        assert judge(model(gains), simulated=False).loss > 30


def test_a_detector_is_judged_on_the_scores_that_it_selects_from(tmp_path, crops):
    b = Builder()
    scores = b.op(
        "Reshape", b.conv(b.op("Relu", b.conv(b.images, 8)), 1), b.constant([-1], dtype=int)
    )
    found = b.op("Compress", scores, b.op("Greater", scores, b.constant(2)))
    record = quantized(b.save(tmp_path / "m.onnx", found), crops).graphs["onnxruntime"]
    assert (record.int8_share, 0 < record.loss < 1) == (1, True)


def several_outputs(b):
    features = resnet(b)
    scores = b.op("Softmax", b.head(features, "MatMul"))
    return features, scores, (*b.op("ArgMax", scores, axis=1), TensorProto.INT64)


def channels_last(b):
    return [b.head(resnet(b, b.op("Transpose", b.images, perm=[0, 3, 1, 2])))]


def with_a_subgraph(b):
    inner = b.conv(b.images, 8)
    outputs = [onnx.helper.make_tensor_value_info("seen", TensorProto.FLOAT, None)]
    branch = onnx.helper.make_graph(
        [onnx.helper.make_node("Neg", [inner[0]], ["seen"])], "g", [], outputs
    )
    always = b.op("Greater", b.op("ReduceMax", b.images, keepdims=0), b.constant(-99))
    negated = b.op("If", always, channels=8, then_branch=branch, else_branch=branch)
    return [b.op("Add", b.conv(b.op("Relu", inner), 8), negated)]


def tokens(b):
    x = b.op("Transpose", b.conv(b.images, 16), perm=[0, 2, 3, 1])
    shared = b.constant(b.random.normal(0, 0.3, (16, 16)))
    return [b.op("MatMul", b.op("Tanh", b.op("MatMul", x, shared)), shared)]


@pytest.mark.parametrize(
    ("build", "shape", "options", "kernels"),
    [
        (several_outputs, (5, 3, 16, 16), {}, 6),
        (channels_last, (1, 16, 16, 3), {}, 6),
        (
            lambda b: [b.head(resnet(b), "MatMul")],
            ("n", 3, "h", "w"),
            {"opset": 9, "ir_version": 3},
            6,
        ),
        (with_a_subgraph, ("n", 3, 16, 16), {}, 2),
        (tokens, ("n", 3, 16, 16), {}, 3),
    ],
    ids=["a fixed batch and several outputs", "NHWC", "IR 3", "a subgraph", "shared MatMul"],
)
def test_models_from_elsewhere(tmp_path, crops, unseen, build, shape, options, kernels):
    b = Builder(shape=shape)
    file = b.save(tmp_path / "m.onnx", *build(b), **options)
    assert quantized(file, crops).graphs["onnxruntime"].integer_kernels == kernels
    images = unseen[: shape[0] if isinstance(shape[0], int) else 7]
    images = images.transpose(0, 2, 3, 1) if shape[3] == 3 else images
    for name in (INT8, TENSORRT, HALF):
        outputs = zip(
            run(tmp_path / name, images, name == TENSORRT), run(file, images), strict=True
        )
        for actual, expected in outputs:
            assert actual.dtype == expected.dtype
            if actual.dtype.kind == "i":
                np.testing.assert_array_equal(actual, expected)
            else:
                assert error(actual, expected) < 0.06


def test_float16_keeps_what_would_overflow_or_vanish_in_float32(tmp_path, crops, unseen):
    b = Builder()
    x = b.op("Relu", b.conv(b.op("Relu", b.conv(b.images, 8)), 8, gains=1e5, name="huge"))
    x = b.conv(x, 8, gains=1e-9, name="minute")
    x = b.conv(b.op("Tanh", b.op("Mul", b.op("Abs", x), b.constant(3000))), 8)
    file = b.save(tmp_path / "m.onnx", x)
    record, half = quantized(file, crops), onnx.load(tmp_path / HALF)
    assert {"huge", "minute"} < {*record.fp16_in_float32}
    assert Counter(x.dtype.name for x in constants(half).values() if x.ndim == 4) == {
        "float16": 2,
        "float32": 2,
    }
    # ONNX Runtime would compute it all in float32, and so prove nothing.
    (actual,) = ReferenceEvaluator(half).run(None, {"pixels": unseen[:2]})
    assert error(actual, run(file, unseen[:2])[0]) < 0.01


def test_float16_leaves_a_subgraph_in_float32(tmp_path, crops, unseen):
    b = Builder()
    x = b.conv(b.images, 4, gains=300)
    steps = [
        onnx.helper.make_node("Mul", [x[0]] * 2, ["square"]),
        onnx.helper.make_node("Sqrt", ["square"], ["root"]),
    ]
    branch = onnx.helper.make_graph(
        steps, "g", [], [onnx.helper.make_tensor_value_info("root", 1, None)]
    )
    always = b.op("Greater", b.op("ReduceMax", b.images, keepdims=0), b.constant(-99))
    file = b.save(tmp_path / "m.onnx", b.op("If", always, then_branch=branch, else_branch=branch))
    quantized(file, crops)
    onnx.checker.check_model(tmp_path / HALF, full_check=True)
    (actual,) = ReferenceEvaluator(onnx.load(tmp_path / HALF)).run(None, {"pixels": unseen[:1]})
    assert 0 < error(actual, run(file, unseen[:1])[0]) < 0.01


def test_a_cache_made_with_other_preprocessing_is_refused(folder, tmp_path):
    other = photographs.textures(tmp_path, 2, Preprocessing(16, (16, 16), std=(1, 1, 1)))
    model, cache = onnx_artifact(folder / "model.onnx"), folder / "calibration.cache"
    with pytest.raises(PareflowError, match="another std in its preprocessing"):
        quantize(model, other, QuantizeConfig(), tmp_path, Cache.read(cache))


def test_no_photograph_both_calibrates_and_judges(crops):
    fitting, aside = (crops.fit, crops.check)
    assert (len(aside), sorted([*fitting.keys, *aside.keys])) == (10, list(range(48)))


def test_one_score_per_anchor_is_judged_as_a_map_and_pooled_scores_as_classes():
    random = np.random.default_rng(0)
    exact = random.uniform(size=(32, 1024))
    rounded = exact + random.normal(0, 0.005, exact.shape)
    as_map, *anchors, pooled = (
        judged(exact.reshape(32, *shape), rounded.reshape(32, *shape))
        for shape in ((1, 32, 32), (1024, 1), (1, 1024), (1024, 1, 1))
    )
    for verdict in anchors:
        assert (verdict.agreement, verdict.loss) == (None, pytest.approx(as_map.loss, rel=0.2))
    assert pooled.agreement < 100


def test_tensorrts_cache_of_other_weights_is_refused_by_the_values(folder, crops, tmp_path):
    (cache := tmp_path / "foreign.cache").write_bytes((folder / "calibration.cache").read_bytes())
    model = onnx.load(folder / "model.onnx")
    (stem,) = (tensor for tensor in model.graph.initializer if tensor.name == "stem.weight")
    stem.CopyFrom(numpy_helper.from_array(8 * numpy_helper.to_array(stem), stem.name))
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(PareflowError, match="calibrated on other weights"):
        quantize(
            onnx_artifact(tmp_path / "other.onnx"),
            crops,
            QuantizeConfig(),
            tmp_path,
            Cache.read(cache),
        )
