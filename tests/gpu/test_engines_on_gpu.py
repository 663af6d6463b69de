"""Executing engines. They need a GPU, PyCUDA, ONNX Runtime and a TensorRT that supports the GPU."""

import shutil

import numpy as np
import onnx
import pytest

pytest.importorskip("onnxruntime")

from pareflow import InferenceTRT, onnx2trt
from pareflow.engines.self_test import self_test, small_network
from pareflow.engines.settings import Settings
from pareflow.engines.toolchain import Toolchain
from pareflow.errors import PareflowError, UnavailableError

try:
    Toolchain.that_runs(Settings())
except UnavailableError as reason:
    pytest.skip(str(reason), allow_module_level=True)

TWO_WAY = """<ir_version: 9, opset_import: ["" : 18]>
g (float[n, 5] a, float[n, 5] b) => (float[n, 5] sum, int64[n] best) {
    sum = Add(a, b)
    best = ArgMax <axis = 1, keepdims = 0> (sum)
}"""


def test_each_precision_matches_onnx_runtime(caplog):
    caplog.set_level("INFO", "pareflow")
    self_test(device=0)
    assert caplog.text.count(" passed on ") == 3


def test_several_inputs_and_outputs_at_any_batch_size(tmp_path):
    from pycuda import driver

    onnx.save(onnx.parser.parse_model(TWO_WAY), tmp_path / "m.onnx")
    record = onnx2trt(tmp_path / "m.onnx", tmp_path / "e", "fp32", batch_sizes=[1, 4])
    assert [trial.batch for trial in record.trials] == [1, 4]
    random = np.random.default_rng(0)
    pairs = [random.standard_normal((2, n, 5), np.float32) for n in (1, 1, 1, 3, 3, 3, 4, 11, 1)]
    with InferenceTRT(tmp_path / "e", driver.Device(0)) as engine:
        results = [engine.predict({"b": b, "a": a}) for a, b in pairs]
        with pytest.raises(PareflowError, match="not float64"):
            engine.predict([np.ones((1, 5))] * 2)
    for (a, b), (total, best) in zip(pairs, results, strict=True):
        np.testing.assert_array_equal(total, a + b)
        np.testing.assert_array_equal(best, (a + b).argmax(axis=1))
    with pytest.raises(PareflowError, match="was closed"):
        engine.predict(list(pairs[0]))
    with engine.load_engine():
        np.testing.assert_array_equal(engine.predict(list(pairs[0]))[0], results[0][0])
    assert driver.Context.get_current() is None


@pytest.mark.skipif(not shutil.which("trtexec"), reason="needs trtexec")
def test_trtexec_builds_checks_and_times(tmp_path):
    onnx.save(small_network(), tmp_path / "m.onnx")
    record = onnx2trt(tmp_path / "m.onnx", tmp_path / "e", "fp16", trtexec_path="trtexec")
    assert [0 < t.trtexec_ms < t.trtexec_with_transfers_ms for t in record.trials] == [True, True]
