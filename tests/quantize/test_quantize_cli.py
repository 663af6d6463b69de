import re
import shutil

import numpy as np
import onnx
import photographs
import pytest
from onnx import TensorProto
from onnx_models import Builder, error, resnet, run
from workspaces import Workspace

from pareflow.quantize.record import Quantization

COMMAND = "quantize", "model.onnx", "--images", "photos", "--preprocessing", "{}", "-o"


@pytest.fixture
def here(tmp_path):
    b = Builder(shape=(1, 16, 16, 3))
    x = b.op("Transpose", b.images, perm=[0, 3, 1, 2])
    b.save(tmp_path / "model.onnx", b.head(resnet(b, x)))
    photographs.write_classes(tmp_path / "photos", dict.fromkeys(photographs.COLOURS, 3))
    return Workspace(tmp_path)


def refusal(here, *arguments):
    output = here.run("pareflow", *arguments, fails=True)
    assert "Traceback" not in output
    return output


def test_it_needs_no_torch_and_replaces_only_its_own_files(here):
    imports = here.run(
        "pareflow", *COMMAND, "out", "--tensorrt-version", "100300", PYTHONPROFILEIMPORTTIME="1"
    )
    assert " onnx\n" in imports
    assert " torch\n" not in imports
    assert sorted(file.name for file in (here / "out").iterdir()) == [
        "calibration.cache",
        "calibration.cache.json",
        "model.fp16.tensorrt.onnx",
        "model.int8.onnx",
        "model.int8.openvino.onnx",
        "model.int8.tensorrt.onnx",
        "quantization.json",
    ]
    assert (here / "out/calibration.cache").read_text().startswith("TRT-100300-")

    shutil.copy(here / "out/calibration.cache", here / "tensorrt.cache")
    here.run("pareflow", *COMMAND, "out", "--cache", "tensorrt.cache")
    assert not (here / "out/calibration.cache.json").exists()
    assert Quantization.load(here / "out").graphs["onnxruntime"].integer_kernels == 6

    here.append("out/calibration.cache", "(Unnamed Layer* 1) [Shuffle]_output: 3c008912\n")
    here.run("pareflow", *COMMAND, "out", "--cache", "out/calibration.cache")
    assert "calibration.cache, which pareflow did not write" in refusal(here, *COMMAND, "out")
    assert "quantized already" in refusal(
        here, "quantize", "out/model.int8.onnx", *COMMAND[2:], "b"
    )


def test_a_model_that_takes_bytes(here):
    b = Builder(dtype=TensorProto.UINT8)
    x = b.op("Div", b.op("Cast", b.images, to=TensorProto.FLOAT), b.constant(255))
    b.save(here / "model.onnx", b.head(resnet(b, x)))
    assert "takes whole numbers" in refusal(here, *COMMAND, "out")
    here.run("pareflow", *COMMAND, "out", "--preprocessing", "{mean: [0], std: [0.003921569]}")
    images = photographs.pixels("red", 99)[None, :16, :16].transpose(0, 3, 1, 2)
    (actual,), (expected,) = (run(here / f, images) for f in ("out/model.int8.onnx", "model.onnx"))
    assert error(actual, expected) < 0.05


def test_bad_input_is_explained_and_leaves_nothing(here):
    for given in ((), ("--preprocessing", "{crop: 16}"), ("--preprocessing", "{mean: [0.5]}")):
        assert "give `mean` and `std`" in refusal(here, *COMMAND[:4], *given, "-o", "out")
    assert "max_loss: -1.0 is too small" in refusal(here, *COMMAND, "out", "--max-loss=-1")
    small = "{crop: 8, mean: [0.5], std: [0.5]}"
    assert "Set its `crop`" in refusal(here, *COMMAND, "out", "--preprocessing", small)
    (here / "model.onnx").write_bytes((here / "model.onnx").read_bytes()[:-999])
    assert "not a whole ONNX model" in refusal(here, *COMMAND, "out")
    b = Builder()
    b.save(here / "model.onnx", b.op("Mul", b.images, b.constant(np.pi)))
    assert "nothing to quantize" in refusal(here, *COMMAND, "out")
    assert sorted(file.name for file in here.root.iterdir()) == ["model.onnx", "photos"]


def test_weights_outside_the_models_folder_are_refused(here):
    onnx.save(
        onnx.load(here / "model.onnx"),
        here / "model.onnx",
        save_as_external_data=True,
        location="w",
    )
    model = onnx.load(here / "model.onnx", load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = "../w" if entry.key == "location" else entry.value
    (here / "inner").mkdir()
    (here / "inner/model.onnx").write_bytes(model.SerializeToString())
    assert "outside" in refusal(here, "quantize", "inner/model.onnx", *COMMAND[2:], "out")
    here.run("pareflow", *COMMAND, "out")


def test_it_makes_and_times_only_the_chosen_backends(here):
    output = here.run("pareflow", *COMMAND, "out", "--backend=openvino", "--backend=tensorrt")
    assert re.findall(r"(\S+) (?:runs at|(?:is|may be) slower)", output.replace("it runs", "")) == [
        "model.int8.openvino.onnx"
    ]
    assert "the speed of the float model" in output
    output = here.run("pareflow", *COMMAND, "out", "--backend=onnxruntime", "--no-timing")
    assert "speed" not in output
    assert [file.name for file in (here / "out").glob("*.onnx")] == ["model.int8.onnx"]
