"""The folder that a serving team gets."""

import runpy
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_models import Builder, resnet
from PIL import Image
from reports import serving_folder

from pareflow import Predictor
from pareflow.images.loading import decode_for, read_photograph
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.synthetic import clouds
from pareflow.images.transforms import preprocess, preprocess_decoded
from pareflow.models.artifact import Artifact

SMALL = Preprocessing(18, (16, 16))
# As `python predict.py`, where neither pareflow nor what only it needs can be imported.
ALONE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["pareflow", "cv2", "scipy", "onnx", "torch"]))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def predict(folder, *files):
    command = [sys.executable, "-c", ALONE, folder / "predict.py", *files]
    return subprocess.run(command, capture_output=True, text=True)


def photograph(file, size=(400, 304), orientation=1):
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray((255 * clouds((*size, 3), 1)).astype(np.uint8)).save(file, exif=exif)
    return file


@pytest.mark.parametrize(
    ("runtime", "name"),
    [("onnxruntime", "model.int8.onnx"), ("openvino", "model.int8.openvino.onnx")],
)
def test_the_script_runs_without_pareflow_and_its_test_can_fail(tmp_path, runtime, name):
    b = Builder()
    model = Artifact("v", runtime, "fp32", b.save(tmp_path / name, b.head(resnet(b))))
    folder, file = serving_folder(model, SMALL, tmp_path), photograph(tmp_path / "a b.jpg")
    assert [each.name for each in folder.glob("model*")] == ["model.onnx"]
    assert predict(folder).stdout.startswith("The test passes")
    with Predictor(folder) as ours:
        assert predict(folder, file).stdout == f"{file}\t{ours.classify(file)}\n"

    run, given = runpy.run_path(folder / "predict.py")["load"](), np.load(folder / "test_input.npy")
    np.testing.assert_allclose(run(given.repeat(3, 0))[2:], run(given), atol=1e-4)

    script = (folder / "predict.py").read_text()
    (folder / "predict.py").write_text(script.replace("/ 255", "/ 128"))
    assert "is not test_input.npy" in predict(folder).stderr
    (folder / "predict.py").write_text(script)
    np.save(folder / "test_output.npy", np.load(folder / "test_output.npy")[:, ::-1])
    assert "from test_output.npy" in predict(folder).stderr


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"resize": [20, 30], "crop": [16, 24], "interpolation": "bicubic", "channels": "bgr"},
        {"resize": 16, "resize_side": "longer", "pad": [0.1, 0.5, 0.9]},
        {"resize": 12, "pad": [0.5], "channels": "grey", "mean": [0.4], "std": [0.2]},
        {"channels_last": True},
    ],
)
def test_the_script_and_predictor_prepare_a_photograph_as_it_was_scored(tmp_path, changes):
    preprocessing, file = SMALL.updated(changes), tmp_path / "model.onnx"
    anything = (
        '<ir_version: 8, opset_import: ["": 17]> g (float[n, a, b, c] x) => (y) { y = Flatten(x) }'
    )
    onnx.save(onnx.parser.parse_model(anything), file)
    folder = serving_folder(Artifact("v", "onnxruntime", "fp32", file), preprocessing, tmp_path)
    script = runpy.run_path(folder / "predict.py")
    for name, size, orientation in (
        ("a.jpg", (400, 304), 6),
        ("b.jpg", (99, 150), 1),
        ("c.png", (9, 20), 3),
    ):
        picture = photograph(tmp_path / name, size, orientation)
        scored = preprocess(read_photograph(picture), preprocessing)
        served = preprocess_decoded(decode_for(picture, preprocessing), preprocessing)
        alone = script["preprocess"](*script["decode"](picture))[0]
        np.testing.assert_allclose(alone, served, atol=0.021 if "mean" in changes else 1e-6)
        assert np.abs(served - scored).mean() <= (0.05 if name.endswith("jpg") else 0)


def test_a_large_jpeg_is_decoded_at_a_fraction_of_its_size(tmp_path):
    assert decode_for(photograph(tmp_path / "a.jpg"), SMALL).image.size == (38, 50)
    assert decode_for(photograph(tmp_path / "a.jpg", (75, 99)), SMALL).extent == (24.75, 18.75)
