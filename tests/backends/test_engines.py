"""Real engines, built by TensorRT-RTX, which needs no GPU for that. tests/gpu runs them."""

import shlex
import shutil
import signal
import time
from dataclasses import replace
from unittest.mock import Mock

import engine_cases
import networks
import numpy as np
import onnx
import photographs
import pytest
from onnx_models import Builder, error, resnet, run
from typer.testing import CliRunner

from pareflow import Calibration, InferenceTRT, onnx2trt
from pareflow.backends.tensorrt import builder, toolchain
from pareflow.backends.tensorrt.build import build_engines
from pareflow.backends.tensorrt.check import Reference
from pareflow.backends.tensorrt.config import BuildConfig
from pareflow.backends.tensorrt.cuda import driver
from pareflow.backends.tensorrt.cuda.driver import Gpu
from pareflow.backends.tensorrt.flavour import open_flavour
from pareflow.backends.tensorrt.inputs import made_up_inputs, signature_of
from pareflow.backends.tensorrt.int8 import SCHEME
from pareflow.backends.tensorrt.record import EngineRecord, Fingerprint, record_of
from pareflow.backends.tensorrt.self_test import small_network
from pareflow.backends.tensorrt.spec import BuildSpec
from pareflow.backends.tensorrt.toolchain import Toolchain
from pareflow.cli import app
from pareflow.errors import PareflowError, UnavailableError
from pareflow.formats import sha256_of
from pareflow.graph.nodes import precision_of
from pareflow.images.crops import Crops
from pareflow.images.preprocessing import Preprocessing
from pareflow.models.artifact import onnx_artifact
from pareflow.models.export import export_onnx
from pareflow.quantize.candidates import plainly_rounded
from pareflow.quantize.float_model import FloatModel
from pareflow.quantize.histogram import Range

tensorrt = pytest.importorskip("tensorrt_rtx")

SMALL = Preprocessing(18, (16, 16))


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    """So that these run on a host that has one, too."""

    def absent():
        raise UnavailableError("There is no NVIDIA GPU here.")

    monkeypatch.setattr(driver, "driver", absent)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def pareflow(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def integers_in(model):
    return {t.name: t.raw_data for t in model.graph.initializer if t.data_type == t.INT8}


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    """A folder that `pareflow quantize` wrote, with the float model and the photographs."""
    folder, b = tmp_path_factory.mktemp("quantized"), Builder()
    b.save(folder / "model.onnx", b.head(resnet(b)))
    photographs.textures(folder, 16, SMALL)
    options = "--images", folder / "files", "--preprocessing", "{}"
    pareflow("quantize", folder / "model.onnx", *options, "-o", folder)
    return folder


@pytest.fixture
def built_from(monkeypatch):
    """The graphs that reach TensorRT, which still builds them."""
    graphs = []

    def watched(spec, *others):
        graphs.append(onnx.load(spec.file))
        return builder.build_plan(spec, *others)

    monkeypatch.setattr(toolchain, "build_plan", watched)
    return graphs


@pytest.mark.parametrize("ratio", [0, 0.5])
def test_dense_and_shrunken_models_build_in_each_precision(tmp_path, built_from, ratio):
    model, file = networks.prune(networks.load("residual"), ratio), tmp_path / "model.onnx"
    export_onnx(model, file)
    photographs.textures(tmp_path, 8, model.card.preprocessing)
    files, shape = sorted((tmp_path / "files").iterdir()), model.card.preprocessing.shape
    calibration = Calibration(files, None, shape, tmp_path / "calibration.cache")
    for dtype in ("fp32", np.float16, tensorrt.int8):
        engine = tmp_path / "new/model.engine"
        record = onnx2trt(file, engine, dtype, calibration, True, 1e9, batch_sizes=np.array([4, 1]))
        assert record == EngineRecord.load(engine)
        assert (record.sha256, record.onnx.sha256) == (sha256_of(engine), sha256_of(file))
        assert (record.signature.profiles, record.trials) == ([(1, 1), (2, 4)], [])
        assert engine.read_bytes()[1:4] == b"trt"
    assert record.cache.sha256 == sha256_of(tmp_path / "calibration.cache")
    assert [precision_of(graph.graph) for graph in built_from] == ["fp32", "fp16", "int8"]
    assert sorted(path.name for path in engine.parent.iterdir()) == [
        engine.name,
        f"{engine.name}.json",
    ]


def test_the_cache_alone_is_enough_and_the_guarded_graph_is_used_if_it_is_there(
    quantized, tmp_path, built_from, caplog
):
    shutil.copy(quantized / "calibration.cache", tmp_path)
    for folder, unchecked in ((tmp_path, True), (quantized, False)):
        caplog.clear()
        onnx2trt(quantized / "model.onnx", tmp_path / "e", "int8", folder / "calibration.cache")
        assert EngineRecord.load(tmp_path / "e").accuracy_unchecked == unchecked
        assert ("no photograph has checked it" in caplog.text) == unchecked
    plain, guarded = built_from
    stored = onnx.load(quantized / "model.int8.tensorrt.onnx")
    assert integers_in(guarded) == integers_in(stored) != integers_in(plain)
    images = next(Crops.load(quantized / "crops").batches(4))
    expected = run(quantized / "model.onnx", images)[0]
    assert 0 < np.abs(run(plain, images, simulated=True)[0] - expected).max() < 0.1 * expected.max()


def test_what_an_int8_engine_leaves_in_float_is_float16(quantized, tmp_path, built_from, caplog):
    onnx2trt(file := quantized / "model.int8.tensorrt.onnx", tmp_path / "e", "int8")
    assert "Converting" not in caplog.text
    graph = onnx.shape_inference.infer_shapes(built_from[0]).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    layers = [node for node in graph.node if node.op_type in ("Conv", "Relu", "GlobalAveragePool")]
    assert {types[node.output[0]] for node in layers} == {onnx.TensorProto.FLOAT16}
    images = next(Crops.load(quantized / "crops").batches(4))
    assert error(*(run(each, images, simulated=True)[0] for each in (*built_from, file))) < 0.02


@pytest.mark.parametrize("case", engine_cases.REWRITTEN)
def test_rewritten_graphs_build_and_compute_the_same(tmp_path, built_from, case):
    signature = onnx2trt(file := case(tmp_path / "m.onnx"), tmp_path / "e", "fp16").signature
    (images,) = made_up_inputs(signature, 2, None, {})
    assert error(run(built_from[0], images)[0], run(file, images)[0]) < 0.01


def test_an_int8_graph_may_have_functions(quantized, tmp_path):
    model = onnx.load(quantized / "model.int8.tensorrt.onnx")
    text = '<domain: "own", opset_import: ["" : 17]> Gate (x) => (y) { y = Relu(x) }'
    model.functions.append(onnx.parser.parse_function(text))
    model.opset_import.add(domain="own", version=1)
    gate = next(node for node in model.graph.node if node.op_type == "Relu")
    gate.domain, gate.op_type = "own", "Gate"
    onnx.save(model, tmp_path / "m.onnx")
    assert onnx2trt(tmp_path / "m.onnx", tmp_path / "e", "int8").size_bytes


def test_the_check_allows_for_int8s_sensitivity_when_the_input_is_bytes(tmp_path):
    source = FloatModel.load(engine_cases.transposed_bytes(tmp_path / "m.onnx"))
    ranges = {node.output[0]: Range(-255, 255) for node in source.model.graph.node}
    (pooling,) = (node for node in source.model.graph.node if node.op_type == "GlobalAveragePool")
    del ranges[pooling.input[0]]  # rounded on that made-up range, it hides the differences
    onnx.save(model := plainly_rounded(source.model, ranges, SCHEME), tmp_path / "q.onnx")
    signature = signature_of(model.graph, [8], {})
    inputs = made_up_inputs(signature, 8, None, {})
    reference = Reference(tmp_path / "q.onnx", signature, "int8", threads=1)
    assert reference.judge(8, inputs, run(model, inputs[0], simulated=True)).allowed > 0.03


def test_quantize_statics_defaults_get_a_message(quantized, tmp_path):
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    feeds = ({"pixels": batch} for batch in Crops.load(quantized / "crops").batches(8))
    reader = type("Reader", (CalibrationDataReader,), {"get_next": lambda _: next(feeds, None)})
    quantize_static(quantized / "model.onnx", tmp_path / "theirs.onnx", reader())
    with pytest.raises(PareflowError, match=r"as for ONNX Runtime.*or the float model"):
        onnx2trt(tmp_path / "theirs.onnx", tmp_path / "e", "int8")


def test_a_model_that_plain_int8_would_ruin_is_refused(tmp_path):
    b, gains = Builder(), np.geomspace(1e-3, 1e3, 16)
    uneven = b.op("Relu", b.conv(b.images, 16, gains=gains.reshape(-1, 1, 1, 1)))
    file = b.save(
        tmp_path / "m.onnx", b.head(b.conv(uneven, 16, gains=1 / gains.reshape(-1, 1, 1)))
    )
    photographs.textures(tmp_path, 16, SMALL)
    files = sorted((tmp_path / "files").iterdir())
    calibration = Calibration(files, SMALL, SMALL.shape, tmp_path / "cache")
    onnx2trt(file, tmp_path / "guarded", "int8", calibration)
    with pytest.raises(PareflowError, match="takes photographs"):
        onnx2trt(file, tmp_path / "plain", "int8", tmp_path / "cache")


def test_several_inputs_fixed_sizes_and_free_ones(tmp_path):
    text = """<ir_version: 9, opset_import: ["" : 18]>
    g (float[n, 3, h, w] image, float[1] gain) => (float[n, 3, h, w] y, int64[n, h, w] best) {
        y = Mul(image, gain)
        best = ArgMax <axis = 1, keepdims = 0> (y)
    }"""
    onnx.save(onnx.parser.parse_model(text), file := tmp_path / "m.onnx")
    with pytest.raises(PareflowError, match="--shape image="):
        onnx2trt(file, tmp_path / "e", "fp16")
    signature = onnx2trt(file, tmp_path / "e", "fp16", shapes={"image": (1, 3, 6, 8)}).signature
    assert [each.shape_at(5) for each in signature.inputs] == [(5, 3, 6, 8), (1,)]

    b = Builder(shape=(4, 3, 16, 16))
    fixed = b.save(tmp_path / "fixed.onnx", b.head(resnet(b)))
    assert onnx2trt(fixed, tmp_path / "e", "fp32").signature.profiles == [(4, 4)]
    with pytest.raises(PareflowError, match="fixed at 4"):
        onnx2trt(fixed, tmp_path / "e", "fp32", batch_sizes=[1])


@pytest.mark.parametrize(
    ("operator", "attributes", "reason"),
    [
        ("Det", {}, r"node odd \(Det\): TensorRT does not have this operator"),
        ("MaxPool", {"kernel_shape": [2, 2], "dilations": [2, 2]}, r"node odd \(MaxPool\): .*ilat"),
    ],
)
def test_the_parsers_errors_name_the_node(tmp_path, operator, attributes, reason):
    b = Builder()
    file = b.save(tmp_path / "m.onnx", b.op(operator, b.images, name="odd", **attributes))
    (engine := tmp_path / "model.engine").write_text("earlier")
    with pytest.raises(PareflowError, match=reason) as raised:
        onnx2trt(file, engine, "fp32")
    assert "driver" not in str(raised.value)
    assert (engine.read_text(), len(list(tmp_path.iterdir()))) == ("earlier", 2)


@pytest.mark.parametrize(
    ("model", "dtype", "options", "message"),
    [
        ("model.onnx", "int8", {}, "needs a calibration"),
        ("model.onnx", "fp8", {}, "Choose from: fp32, fp16, int8"),
        ("model.onnx", "fp16", {"workspace_size": 4}, "is in bytes"),
        ("model.onnx", "fp16", {"trtexec_path": "/no/such"}, "is not a program"),
        ("model.onnx", "fp16", {"optimization_level": 6}, "nearest valid value is 5"),
        ("model.onnx", "fp16", {"device": "cuda"}, "Give an index"),
        ("model.int8.onnx", "int8", {}, "Give model.int8.tensorrt.onnx"),
        ("model.int8.tensorrt.onnx", "fp16", {}, "is in int8"),
        ("calibration.cache", "fp16", {}, "not a whole ONNX model"),
    ],
)
def test_bad_requests_are_refused(quantized, tmp_path, model, dtype, options, message):
    with pytest.raises(PareflowError, match=message):
        onnx2trt(quantized / model, tmp_path / "e", dtype, **options)
    assert not list(tmp_path.iterdir())


def test_another_models_cache_is_refused(quantized, tmp_path):
    b = Builder(seed=1)
    other = b.save(tmp_path / "other.onnx", b.head(resnet(b)))
    with pytest.raises(PareflowError, match="is not a calibration of"):
        onnx2trt(other, tmp_path / "e", "int8", quantized / "calibration.cache")


@pytest.mark.parametrize("field", ["gpu", "capability", "platform", "version"])
def test_a_foreign_engine_is_refused_with_both_sides_and_a_command_that_works(
    quantized, tmp_path, field
):
    out = tmp_path / "my engines"
    pareflow(
        "engine",
        quantized / "model.onnx",
        "--cache",
        quantized / "calibration.cache",
        "-o",
        out,
        "--optimization-level=0",
    )
    (engine,) = out.glob("no-gpu_linux-*_tensorrt-rtx-1.*/model.int8.engine")
    record = EngineRecord.load(engine)
    replace(record, fingerprint=replace(record.fingerprint, **{field: "7.7"})).save(engine)
    with pytest.raises(PareflowError, match="is for another host") as raised:
        InferenceTRT(out)
    _, theirs, ours, command = str(raised.value).splitlines()
    assert ("7.7" in theirs, ours) == (field != "capability", f"  This host:  {record.fingerprint}")
    assert "--optimization-level=0" in command
    pareflow(*shlex.split(command.partition("pareflow ")[2]))
    assert EngineRecord.load(engine).fingerprint == record.fingerprint
    with pytest.raises(UnavailableError, match="no NVIDIA GPU"):
        InferenceTRT(engine)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda file: file.write_bytes(file.read_bytes()[:999]),
            "(?s)it has 999 bytes.*Rebuild it",
        ),
        (lambda file: file.write_bytes(file.read_bytes()[::-1]), "(?s)is damaged.*Rebuild it"),
        (lambda file: record_of(file).unlink(), "no telling which GPU"),
        (lambda file: record_of(file).write_text("{"), "is damaged"),
        (lambda file: file.unlink(), "There is no engine"),
    ],
)
def test_a_damaged_engine_never_reaches_tensorrt(quantized, tmp_path, damage, message):
    onnx2trt(quantized / "model.onnx", tmp_path / "model.engine", "fp32", batch_sizes=[1])
    damage(tmp_path / "model.engine")
    with pytest.raises(PareflowError, match=message):
        InferenceTRT(tmp_path / "model.engine")


def test_the_verb_replaces_no_engine_of_the_users_own(quantized, tmp_path):
    (tmp_path / "mine.engine").write_text("mine")
    with pytest.raises(PareflowError, match="did not write"):
        pareflow("engine", quantized / "model.onnx", "-o", tmp_path / "mine.engine")


def test_a_gpu_that_rtx_does_not_support_is_a_skip_that_names_the_package():
    rtx = open_flavour("tensorrt_rtx")
    assert (
        rtx.architecture(Gpu("NVIDIA GeForce RTX 4090", "8.9")) == tensorrt.ComputeCapability.SM89
    )
    with pytest.raises(UnavailableError, match=r"H100.*the full TensorRT.*install-gpu"):
        rtx.require_support(Gpu("NVIDIA H100", "9.0"), "13.0")
    with pytest.raises(UnavailableError, match=r"10\.4 or earlier"):
        rtx.require_support(Gpu("Tesla V100", "7.0"), "12.4")
    with pytest.raises(UnavailableError, match=r"driver is for CUDA 12\.4"):
        rtx.require_support(Gpu("NVIDIA L4", "8.9"), "12.4")


def test_a_build_can_aim_at_one_gpu(quantized, tmp_path):
    file, rtx = quantized / "model.onnx", open_flavour("tensorrt_rtx")
    signature = signature_of(onnx.load(file).graph, [1], {})
    turing = Gpu("NVIDIA GeForce RTX 2080", "7.5")  # which RTX builds for only if it is asked to
    half = BuildSpec(quantized / "model.fp16.tensorrt.onnx", signature, BuildConfig())
    assert builder.build_plan(half, rtx, turing, tmp_path)[1:4] == b"trt"
    with pytest.raises(PareflowError, match=r"(?i)turing"):  # it has no float32 kernels for it
        builder.build_plan(replace(half, file=file), rtx, turing, tmp_path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # RTX has the calls, and no use for them
def test_the_timing_cache_is_saved_and_taken_up_again(tmp_path):
    rtx, file = open_flavour("tensorrt_rtx"), tmp_path / "timings"
    read, saved = [], []
    for _ in range(2):
        config = Mock(wraps=tensorrt.Builder(rtx.logger).create_builder_config())
        with builder.kept_timings(config, rtx, file):
            assert config.get_timing_cache() is not None
        read += [call.args[0] for call in config.create_timing_cache.call_args_list]
        saved.append(file.read_bytes())
    assert read == [b"", saved[0]] != [b"", b""]
    assert list(tmp_path.iterdir()) == [file]


def test_progress_is_logged_and_ctrl_c_stops_the_build(quantized, tmp_path, monkeypatch):
    said = []

    def interrupt(message, *values):
        said.append(message % values)
        signal.raise_signal(signal.SIGINT)
        time.sleep(0.01)

    monkeypatch.setattr(builder, "INTERVAL", -1)
    monkeypatch.setattr(builder.logger, "info", interrupt)
    with pytest.raises(KeyboardInterrupt):
        onnx2trt(quantized / "model.onnx", tmp_path / "e", "fp32")
    assert ": 1 of " in said[0]
    assert len(said) < 4
    assert not list(tmp_path.iterdir())


def test_the_step_notes_what_it_cannot_build_and_builds_the_rest(quantized, tmp_path):
    config, half = BuildConfig(batch_sizes=[1]), quantized / "model.fp16.tensorrt.onnx"
    built = build_engines(onnx_artifact(half, "v"), None, Toolchain.find(config), tmp_path)
    noted = [(engine.precision, engine.status) for engine in built]
    assert noted == [("fp32", "failed"), ("fp16", "ok"), ("int8", "skipped")]
    assert (built[1].key, built[1].batch) == (("v", "tensorrt", "fp16"), 1)
    assert {*built[1].files} == {file for file in tmp_path.rglob("*") if file.is_file()}


def test_doctor_says_what_is_missing_and_its_self_test_cannot_pass_here(tmp_path):
    said = pareflow("doctor").splitlines()
    lines = {line[9:23].strip(): line for line in said}
    assert lines["Driver"].startswith("missing")
    assert lines["TensorRT"].startswith("ok")
    assert any("libtensorrt_rtx.so" in line for line in said)
    with pytest.raises(UnavailableError, match="no NVIDIA GPU"):
        pareflow("doctor", "--self-test")
    onnx.save(small_network(), tmp_path / "small.onnx")
    assert onnx2trt(tmp_path / "small.onnx", tmp_path / "e", "fp16").size_bytes


def test_fingerprints_make_distinct_plain_folders():
    fingerprint = Fingerprint("NVIDIA A100-SXM4/80GB", "8.0", "Linux x86_64", "tensorrt", "10.3.0")
    assert fingerprint.folder == "nvidia-a100-sxm4-80gb-sm8.0_linux-x86-64_tensorrt-10.3.0"


@pytest.mark.parametrize(
    ("precision", "graph"), [("fp16", "model.onnx"), ("int8", "model.int8.tensorrt.onnx")]
)
def test_the_check_passes_rounding_and_fails_wrong_answers(quantized, precision, graph):
    signature = signature_of(onnx.load(quantized / graph).graph, [4], {})
    inputs, stale = (made_up_inputs(signature, 4, SMALL, {}, seed) for seed in (0, 1))
    reference = Reference(quantized / graph, signature, precision, threads=1)
    rounded = quantized / f"model.{precision}.tensorrt.onnx"
    (right,) = run(rounded, inputs[0] * 1.001, simulated=True)
    trial = reference.judge(4, inputs, [right])
    assert 0 < trial.error < trial.allowed / 3
    if precision == "fp16":
        with pytest.raises(PareflowError, match=r"by 5\.\d%, where 3\.\d% is allowed"):
            reference.judge(4, inputs, [1.05 * right])
    for wrong in (0 * right, np.nan * right, right[::-1], right[:2], run(rounded, stale[0])[0]):
        with pytest.raises(PareflowError, match="differs from ONNX Runtime"):
            reference.judge(4, inputs, [wrong])
