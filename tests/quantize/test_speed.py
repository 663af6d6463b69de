"""What the verb says of int8's speed. No verdict here rests on a close timing."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from onnx_models import Builder
from quantizing import quantized

from pareflow.backends.registry import open_artifact
from pareflow.models.artifact import onnx_artifact
from pareflow.quantize.scheme import find_scheme
from pareflow.quantize.speed import report_speed

IMAGES = [np.ones((1, 3, 16, 16), np.float32)]
CPU_BACKENDS = ["onnxruntime", "openvino"]


def both(folder, crops, work):
    """A float model, and its int8 graphs. `work` is how many pixels each pixel becomes, a side."""
    folder.mkdir(exist_ok=True)
    b = Builder()
    x = b.op("Resize", b.conv(b.images, 8), ("",), b.constant([1, 1, work, work]))
    file = b.save(folder / "m.onnx", b.head(b.op("Softmax", x, axis=1) if work > 1 else x))
    quantized(file, crops.at_most(4), backends=CPU_BACKENDS, max_loss=None)
    model = onnx_artifact(file)
    return model, {n: model.derived(n, "int8", folder / find_scheme(n).file) for n in CPU_BACKENDS}


@pytest.fixture(scope="module")
def light(tmp_path_factory, crops):
    return both(tmp_path_factory.mktemp("light"), crops, 1)


@pytest.fixture(scope="module")
def heavy(tmp_path_factory, crops):
    return both(tmp_path_factory.mktemp("heavy"), crops, 48)


@pytest.mark.parametrize("backend", CPU_BACKENDS)
def test_a_slower_graph_is_reported_with_the_operators_to_blame(light, heavy, backend, caplog):
    caplog.set_level(logging.INFO, "pareflow.quantize.speed")
    report_speed(light[0], [heavy[1][backend]], IMAGES)
    report_speed(heavy[0], [light[1][backend]], IMAGES)
    slower, faster = (r for r in caplog.records if r.name == "pareflow.quantize.speed")
    assert (slower.levelname, faster.levelname) == ("WARNING", "INFO")
    assert "slower on this host" in slower.message
    assert "Softmax (+" in slower.message
    assert "slower" not in faster.message


@pytest.mark.parametrize(
    ("backend", "name"), [("onnxruntime", "Conv"), ("openvino", "Convolution")]
)
def test_an_operator_has_one_name_in_float_and_in_int8(light, backend, name):
    for model in (replace(light[0], runtime=backend), light[1][backend]):
        with open_artifact(model, 1, "cpu") as runner:
            assert name in {node.operator for node in runner.profile(IMAGES)}


def test_a_graph_that_cannot_run_here_is_only_mentioned(light, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    b = Builder()
    file = b.save(tmp_path / "m.onnx", b.op("Det", b.images))
    report_speed(light[0], [light[0].derived("openvino", "int8", file)], IMAGES)
    assert "m.onnx is not timed: OpenVINO cannot" in caplog.text
