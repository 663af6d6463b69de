"""The real OpenVINO: its precisions, its errors and its silence."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import photographs
import pytest
from onnx_models import Builder, error, resnet, run
from typer.testing import CliRunner

from pareflow import Predictor
from pareflow.backends.registry import find_backend, open_artifact, runnable
from pareflow.cli import app
from pareflow.images.preprocessing import Preprocessing
from pareflow.measure.timings import Timings
from pareflow.models.artifact import Artifact, onnx_artifact
from pareflow.models.recommended import pack
from pareflow.quantize.config import QuantizeConfig
from pareflow.quantize.quantizer import quantize

SMALL = Preprocessing(16, (16, 16))
OPENVINO = find_backend("openvino")


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    return photographs.textures(tmp_path_factory.mktemp("crops"), 24, SMALL)


@pytest.fixture(scope="module")
def models(tmp_path_factory, crops):
    """By precision, as the pipeline would list them."""
    folder, b = tmp_path_factory.mktemp("models"), Builder()
    file = b.save(folder / "model.onnx", b.head(resnet(b)))
    exported = Artifact("v", "onnxruntime", "fp32", file, shape=SMALL.shape)
    made = quantize(exported, crops, QuantizeConfig(backends=["openvino"], max_loss=None), folder)
    rows = runnable([exported, *made], ["openvino"], "cpu")
    return {model.precision: model for model in rows if model.runtime == "openvino"}


def python(script, **variables):
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, env=os.environ | variables, text=True, timeout=120)


def test_each_precision_is_what_its_name_says(models, crops):
    images, errors = next(crops.batches(5)), {}
    (exact,) = run(models["fp32"].file, images)
    for precision, model in models.items():
        with open_artifact(model, 1) as runner:
            (scores,), (other,) = runner.run([images]), runner.run([-images])
            assert runner.precision == runner.precision_in_use((images.shape,)) == precision
            assert scores.dtype == np.float32
            assert error(runner.prepare([images])()[0], scores) == 0 < error(other, scores)
            errors[precision] = error(scores, exact)
    assert "int8" in errors
    assert errors.pop("fp32") < 1e-5
    assert all(1e-4 < each < 0.1 for each in errors.values())


def test_a_precision_that_the_cpu_lacks_is_not_offered_and_falls_back(models):
    script = f"""
from pathlib import Path
from pareflow.backends.openvino.runner import OpenVinoRunner
from pareflow.backends.registry import find_backend
from pareflow.models.artifact import onnx_artifact
file = Path({str(models["fp32"].file)!r})
print(*(each.precision for each in find_backend("openvino").build(onnx_artifact(file), "cpu")))
runner = OpenVinoRunner(file, threads=1, precision="bf16")
print(runner.precision, runner.precision_in_use(()))
"""
    if os.uname().machine != "x86_64":
        pytest.skip("it limits an x86 CPU")
    assert python(script, OV_CPU_MAX_ISA="AVX2").split() == ["fp32"] * 3


def test_a_graph_with_no_int8_kernel_is_not_called_int8(models):
    (row,) = OPENVINO.build(replace(models["fp32"], precision="int8"), "cpu")
    assert (row.status, row.reason[-8:]) == ("skipped", "in int8.")


def test_an_operator_that_it_lacks_is_a_skipped_row_that_names_it(tmp_path):
    b = Builder()
    file = b.save(tmp_path / "m.onnx", b.op("Det", b.images))
    (row,) = OPENVINO.build(onnx_artifact(file), "cpu")
    assert (row.key, row.status) == (("original", "openvino", "fp32"), "skipped")
    assert "Det" in row.reason
    assert ".cpp" not in row.reason


def test_where_it_is_not_installed_its_rows_say_so(models):
    script = f"""
import pathlib, sys
sys.modules["openvino"] = None
from pareflow.backends.registry import runnable
from pareflow.models.artifact import onnx_artifact
model = onnx_artifact(pathlib.Path({str(models["fp32"].file)!r}))
print(runnable([model], ["openvino"], "cpu")[1].reason)
"""
    assert "Install the `openvino` extra" in python(script)


def test_a_predictor_runs_it_at_any_batch_size_and_from_many_threads(models, tmp_path):
    files = [photographs.write(tmp_path / f"{c}.png", c) for c in photographs.COLOURS]
    pack(models["int8"], SMALL, "abcdefghij", tmp_path / "folder")
    with Predictor(tmp_path / "folder", threads=1) as model, ThreadPoolExecutor(4) as pool:
        together = model.scores(files)
        apart = list(pool.map(lambda file: model.scores([file])[0], files * 20))
    assert error(np.array(apart), np.tile(together, (20, 1))) < 1e-3
    assert error(together[0], together[1]) > 0.01


def test_it_sends_no_telemetry_and_keeps_no_id(models, tmp_path):
    pack(models["fp32"], SMALL, "abcdefghij", tmp_path / "folder")
    (home := tmp_path / "home").mkdir()
    script = f"""
import sys
from pareflow import Predictor
Predictor({str(tmp_path / "folder")!r}).classify({str(photographs.write(tmp_path / "a.png"))!r})
print("openvino" in sys.modules, [n for n in sys.modules if "telemetry" in n or "ovc" in n])
"""
    assert python(script, HOME=str(home)) == "True []\n"
    assert not list(home.iterdir())


def test_time_puts_it_beside_onnx_runtime(models, tmp_path):
    files = [str(models[precision].file) for precision in ("fp32", "int8")]
    options = ["--runtime=onnxruntime", "--runtime=openvino", "--seconds=0.01", f"-o{tmp_path}"]
    result = CliRunner().invoke(
        app, ["time", *files, *options], catch_exceptions=False, env={"COLUMNS": "300"}
    )
    timed = [(timing.runtime, timing.precision) for timing in Timings.load(tmp_path).timings]
    assert timed == [
        ("onnxruntime", "fp32"),
        ("onnxruntime", "int8"),
        *(("openvino", p) for p in models),
    ]
    assert result.output.count("baseline") == 1
    assert "openvino int8" in result.output
