"""Executing engines. They need a GPU, and a TensorRT that supports it."""

import re
import shutil
import subprocess
import sys
from functools import partial

import engine_cases
import numpy as np
import onnx
import photographs
import pytest
import torch
from onnx_models import Builder, resnet
from reports import serving_folder

from pareflow import Calibration, InferenceTRT, onnx2trt
from pareflow.backends.tensorrt.config import BuildConfig
from pareflow.backends.tensorrt.flavour import RTX
from pareflow.backends.tensorrt.self_test import small_network
from pareflow.backends.tensorrt.toolchain import Toolchain
from pareflow.errors import PareflowError, UnavailableError
from pareflow.images.preprocessing import Preprocessing
from pareflow.models.artifact import Artifact
from pareflow.search.record import SearchRecord

try:
    TENSORRT = Toolchain.that_runs(BuildConfig()).tool
except UnavailableError as reason:
    pytest.skip(str(reason), allow_module_level=True)

build = partial(onnx2trt, optimization_level=0)
SMALL = Preprocessing(18, (16, 16))
with_trtexec = pytest.mark.skipif(not shutil.which("trtexec"), reason="needs trtexec")


@pytest.fixture
def two_way(tmp_path):
    file = engine_cases.two_way(tmp_path / "m.onnx")
    record = build(file, tmp_path / "e", "fp32", batch_sizes=[1, 4])
    assert [trial.batch for trial in record.trials] == [1, 4]
    with InferenceTRT(tmp_path / "e") as engine:
        yield engine


@pytest.fixture
def calibrated(tmp_path):
    b = Builder()
    file = b.save(tmp_path / "model.onnx", b.head(resnet(b)))
    photographs.textures(tmp_path, 16, SMALL)
    files = sorted((tmp_path / "files").iterdir())
    (calibration := Calibration(files, SMALL, SMALL.shape, tmp_path / "cache")).calibrate(file)
    return file, calibration


def test_the_self_test_passes_in_each_precision():
    command = [sys.executable, "-m", "pareflow", "doctor", "--self-test"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count(" passed on ")) == (0, 3), result.stderr
    assert re.search("^ok +PyTorch .* a kernel ran on the GPU", result.stdout, re.M)


def test_several_inputs_and_outputs_at_any_batch_size(two_way):
    random = np.random.default_rng(0)
    pairs = [random.standard_normal((2, n, 5), np.float32) for n in (1, 1, 1, 3, 3, 3, 4, 11, 1)]
    results = [two_way.predict({"b": b, "a": a}) for a, b in pairs]
    with pytest.raises(PareflowError, match="not float64"):
        two_way.predict([np.ones((1, 5))] * 2)
    two_way.close()
    for (a, b), (total, best) in zip(pairs, results, strict=True):
        np.testing.assert_array_equal(total, a + b)
        np.testing.assert_array_equal(best, (a + b).argmax(axis=1))
    with pytest.raises(PareflowError, match="was closed"):
        two_way.predict(list(pairs[0]))
    np.testing.assert_array_equal(two_way.load_engine().predict(list(pairs[0]))[0], results[0][0])


def test_whole_numbers_go_in_as_the_model_takes_them(tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 17]>
    g (int64[n, 2] x) => (int64[n, 2] y) { y = Add(x, x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    build(tmp_path / "m.onnx", tmp_path / "e", "fp32", batch_sizes=[1])
    with InferenceTRT(tmp_path / "e") as engine:
        assert engine.predict(np.array([[3, -4]])).tolist() == [[6, -8]]


def test_torchs_tensors_are_taken_where_they_are(two_way):
    for batch in (1, 3, 11):
        a, b = torch.randn(2, batch, 5, device="cuda")
        total, _ = two_way.predict([a, b.cpu().numpy()])
        np.testing.assert_array_equal(total, (a + b).cpu())
    with pytest.raises(PareflowError, match="must be contiguous"):
        two_way.predict([a.T.contiguous().T, b])


def test_pycudas_device_context_and_arrays(two_way):
    (cuda := pytest.importorskip("pycuda.driver")).init()
    from pycuda import gpuarray

    a, b = np.random.default_rng(0).standard_normal((2, 3, 5), np.float32)
    own = cuda.Device(0).make_context()
    try:
        with InferenceTRT(two_way.engine_path, cuda.Device(0)) as engine:
            arrays = [gpuarray.to_gpu(a), gpuarray.to_gpu(b)]
            for _ in range(3):
                np.testing.assert_array_equal(engine.predict(arrays)[0], a + b)
        assert cuda.Context.get_current() == own
        np.testing.assert_array_equal(arrays[0].get(), a)
    finally:
        own.pop()


@pytest.mark.parametrize("case", engine_cases.REWRITTEN)
def test_rewritten_graphs_match_onnx_runtime(tmp_path, case):
    record = build(case(tmp_path / "m.onnx"), tmp_path / "e", "fp16", batch_sizes=[2])
    assert record.trials[0].error < 0.01


def test_the_parsers_errors_name_the_node(tmp_path):
    b = Builder()
    file = b.save(tmp_path / "m.onnx", b.op("Det", b.op("Relu", b.images), name="odd"))
    with pytest.raises(PareflowError, match=r"node odd \(Det\): TensorRT does not have this"):
        build(file, tmp_path / "e", "fp32")


@pytest.mark.skipif(TENSORRT.name == RTX, reason="it times no kernel")
def test_a_second_build_times_no_kernel_again(tmp_path, monkeypatch):
    """Two builds that each timed their kernels would not store the same times."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    onnx.save(small_network(), tmp_path / "m.onnx")
    stored = []
    for _ in range(2):
        onnx2trt(tmp_path / "m.onnx", tmp_path / "e", "fp16", batch_sizes=[1])
        (timings,) = tmp_path.rglob("*.timings")
        stored.append(sorted(timings.read_bytes()))  # its entries are in no order
    assert stored[0] == stored[1]
    assert len(stored[0]) > 1000


@with_trtexec
def test_trtexec_builds_checks_and_times(tmp_path, calibrated):
    file, calibration = calibrated
    record = build(file, tmp_path / "e", "int8", calibration, trtexec_path="trtexec")
    assert record.trials[-1].batch == 8
    assert all(0 < trial.trtexec_ms < trial.trtexec_with_transfers_ms for trial in record.trials)
    with InferenceTRT(tmp_path / "e") as engine:
        assert engine.predict(np.ones((3, *SMALL.shape), np.float32)).shape == (3, 10)


@with_trtexec
def test_trtexec_keeps_in_float32_what_would_overflow(tmp_path):
    file = engine_cases.past_float16(tmp_path / "m.onnx")
    record = build(file, tmp_path / "e", "fp16", trtexec_path="trtexec")
    assert record.trials[0].error < 0.01


@with_trtexec
@pytest.mark.skipif(TENSORRT.name == RTX or TENSORRT.numbers > (11,), reason="it cannot calibrate")
def test_trtexec_takes_the_cache_as_it_is(tmp_path):
    onnx.save(small_network(), file := tmp_path / "m.onnx")
    random, shape = np.random.default_rng(0), (3, 32, 32)
    pictures = random.standard_normal((8, *shape), np.float32)
    major, minor, patch = TENSORRT.numbers
    version = int(f"{major}{minor:0{1 if major < 10 else 2}}{patch:02}")
    cache, picture = tmp_path / "cache", pictures.__getitem__
    Calibration(range(8), picture, shape, cache, tensorrt_version=version).calibrate(file)
    flags = f"--onnx={file}", "--int8", f"--calib={cache}", f"--saveEngine={tmp_path}/e"
    flags += ("--buildOnly",) if TENSORRT.is_8 else ("--skipInference",)
    flags += ("--builderOptimizationLevel=0",) if TENSORRT.numbers >= (8, 6) else ()
    said = subprocess.run(["trtexec", *flags], capture_output=True, text=True, check=True)
    assert "Generated calibration scales using calibration cache" in said.stdout
    assert not re.search(
        r"Missing scale and zero-point for tensor (?!\(Unnamed)", said.stdout + said.stderr
    )


def test_the_serving_script_runs_an_engine(tmp_path):
    b = Builder()
    build(
        b.save(tmp_path / "m.onnx", b.head(resnet(b))),
        file := tmp_path / "model.fp16.engine",
        "fp16",
    )
    engine = Artifact("v", "tensorrt", "fp16", file, (f"{file.name}.json",))
    script = serving_folder(engine, SMALL, tmp_path) / "predict.py"
    assert b"passes" in subprocess.check_output([sys.executable, script])


def test_the_search_builds_engines(tmp_path):
    photographs.textures(tmp_path, 16, SMALL)
    b = Builder()
    command = "optimize", b.save(tmp_path / "m.onnx", b.head(resnet(b))), "--preprocessing", "{}"
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pareflow",
            *command,
            "--images",
            tmp_path / "files",
            "-o",
            tmp_path / "o",
        ],
        check=True,
    )
    attempts = SearchRecord.load(tmp_path / "o/search").attempts
    assert {a.model.precision for a in attempts if a.model.runtime == "tensorrt"} == {
        "fp16",
        "int8",
    }
