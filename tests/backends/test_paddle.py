"""The real PaddleSlim, on a small network. The first test to need its environment installs it."""

import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import photographs
import pytest
from onnx_models import Builder, error, resnet, run
from reports import serving_folder
from typer.testing import CliRunner

from pareflow.backends.paddle import environment, worker
from pareflow.backends.paddle.config import ALGORITHMS, PaddleConfig
from pareflow.backends.paddle.environment import paddle_python
from pareflow.backends.paddle.lowering import lowered
from pareflow.backends.paddle.process import PaddleProcess
from pareflow.backends.paddle.quantizer import PaddleModel, build_paddle
from pareflow.backends.paddle.record import FLOAT, INT8, PaddleFiles, PaddleRecord
from pareflow.backends.registry import open_artifact
from pareflow.cli import app
from pareflow.errors import PareflowError, UnavailableError
from pareflow.images.crops import Crops
from pareflow.images.preprocessing import Preprocessing
from pareflow.measure.host import describe_host
from pareflow.measure.interleave import time_interleaved
from pareflow.models.artifact import Artifact, onnx_artifact

try:
    environment.require_platform()
except UnavailableError as reason:
    pytest.skip(str(reason), allow_module_level=True)

SMALL = Preprocessing(18, (16, 16))
CONFIG = """<Config>
  <Model><PathPrefix>{model}</PathPrefix></Model>
  <Dataset>
    <Path>{photographs}</Path><Mean>123.675, 116.28, 103.53</Mean><Std>[58 57 57]</Std>
    <ChannelSwap>[2, 1, 0]</ChannelSwap><BatchSize>5</BatchSize><BatchNum>2</BatchNum>
  </Dataset>
  <QuantizationParameters><SaveDir>{out}</SaveDir><Algorithm>avg</Algorithm></QuantizationParameters>
</Config>"""


def pareflow(*arguments):
    CliRunner().invoke(app, ["paddle", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With an ONNX model, photographs, and in `out/` what the verb made of them."""
    folder, b = tmp_path_factory.mktemp("paddle é"), Builder()
    relu6 = b.op("Clip", b.conv(resnet(b), 64), b.constant(0), b.constant(6))
    wide = b.op("Relu", b.conv(relu6, 64))
    b.save(folder / "model.onnx", b.head(wide))
    photographs.textures(folder, 32, SMALL)
    options = "--images", folder / "files", "--preprocessing", "{}"
    pareflow(folder / "model.onnx", *options, "-o", folder / "out")
    return folder


def test_both_models_run_like_onnx_runtime_and_int8_is_real_and_a_quarter_the_size(folder):
    images = next(Crops.load(folder / "crops").batches(5))
    expected, errors = run(folder / "model.onnx", images)[0], []
    exact, rounded = (
        Artifact("v", "paddle", p, folder / "out" / name)
        for p, name in [("fp32", "model.float.pdmodel"), ("int8", "model.pdmodel")]
    )
    for version in (exact, rounded):
        with open_artifact(version, 1) as runner:
            errors.append(error(runner.run([images])[0], expected))
            assert (runner.runtime, runner.precision) == ("paddle", version.precision)
            said = runner._process._said()
    assert errors[0] < 1e-5 < errors[1] < 0.1
    assert sum(map(int, re.findall(r"quantized (\d+) \w*conv2d ops", said))) == 7
    sizes = [PaddleFiles.of(version.file).parameters.stat().st_size for version in (exact, rounded)]
    assert sizes[1] < 0.3 * sizes[0]


@pytest.mark.parametrize(("precision", "name"), [("fp32", FLOAT), ("int8", INT8)])
def test_the_serving_script_runs_in_paddles_own_environment(folder, tmp_path, precision, name):
    companions = PaddleFiles.of(Path(name)).parameters.name, PaddleRecord.FILE
    model = Artifact("v", "paddle", precision, folder / "out" / name, companions)
    served = serving_folder(model, SMALL, tmp_path)
    assert subprocess.check_output([paddle_python(), "-I", served / "predict.py"]).count(b"passes")


def test_neither_model_holds_a_path_of_this_machine(folder):
    programs = [file.read_bytes() for file in (folder / "out").glob("*.pdmodel")]
    assert [b'File "/' in program for program in programs] == [False, False]


def test_the_time_is_taken_inside_the_worker_which_ends_with_the_runner(folder):
    with open_artifact(
        Artifact("v", "paddle", "fp32", folder / "out/model.float.pdmodel"), 1
    ) as runner:
        call, process = runner.prepare([np.zeros((2, 3, 16, 16), "f")]), runner._process
        (samples,) = time_interleaved([call], 0.01, clock=lambda: pytest.fail("our clock was read"))
    assert samples.seconds.min() > 0
    assert process._process.poll() is not None
    assert not process.folder.exists()


def test_every_option_that_is_allowed_gives_a_sound_model_of_its_own(folder, tmp_path):
    images, results = Crops.load(folder / "crops"), {}
    choices = [{"algo": algo} for algo in ALGORITHMS if algo != "KL"]  # KL takes 3 s a tensor
    choices += [{"algo": "hist", "hist_percent": 0.999}, {"is_full_quantize": True}]
    with PaddleProcess(1, quantizes=True) as process:
        model = PaddleModel.open(process, PaddleFiles.of(folder / "out/model.float.pdmodel"))
        for choice in [*choices, {"onnx_format": False}]:
            record = model.quantize(images, PaddleConfig(batch_nums=1, **choice), tmp_path)
            results[str(choice)] = record.loss, (tmp_path / "model.pdiparams").stat().st_size
    assert len(set(results.values())) == len(results)


def test_an_xml_config_runs_each_entry_on_the_users_own_model(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in PaddleFiles.of(folder / "out/model.float.pdmodel"):
        shutil.copy(file, f"model{file.suffix}")
    entries = [
        CONFIG.format(model=model, photographs=folder / "files", out=out)
        for model, out in (("absent", "a"), ("model", "."), ("model", "b c"))
    ]
    Path("c.xml").write_text(f"<QuantizationConfigs>{''.join(entries)}</QuantizationConfigs>")
    before = Path("model.pdiparams").read_bytes()
    with pytest.raises(PareflowError, match=r"Config 1, Config 2 of c\.xml failed"):
        pareflow("c.xml")
    assert Path("model.pdiparams").read_bytes() == before
    record = PaddleRecord.load(Path("b c"))
    assert (record.options["algo"], record.photographs) == ("avg", 10)
    assert (record.preprocessing.crop, record.preprocessing.channels) == ((16, 16), "rgb")


def test_a_collapsed_model_is_a_failed_row_and_is_not_kept(folder, tmp_path):
    b, gains = Builder(), np.geomspace(1e-3, 1e3, 16)
    uneven = b.op("Relu", b.conv(b.images, 16, gains=gains.reshape(-1, 1, 1, 1)))
    file = b.save(tmp_path / "m.onnx", b.head(b.conv(uneven, 16, gains=1 / gains[:, None, None])))
    crops = Crops.load(folder / "crops")
    exact, absence = build_paddle(onnx_artifact(file), crops, PaddleConfig(), tmp_path)
    assert (absence.precision, absence.status) == ("int8", "failed")
    assert "has collapsed" in absence.reason
    assert sorted(exact.files) == sorted(tmp_path.glob("model.*"))


def test_an_operator_that_cannot_be_converted_is_named(folder, tmp_path):
    b = Builder()
    file = b.save(tmp_path / "m.onnx", b.head(b.op("Hardmax", b.conv(b.images, 4))))
    built = build_paddle(
        onnx_artifact(file), Crops.load(folder / "crops"), PaddleConfig(), tmp_path
    )
    assert [absence.reason.rpartition(": ")[2] for absence in built] == [
        "X2Paddle has no Hardmax."
    ] * 2


def test_the_newer_program_format_is_named(folder, tmp_path):
    for name in ("model.json", "model.pdiparams"):
        (tmp_path / name).write_text("{}")
    for given in (tmp_path, tmp_path / "model.json"):
        with pytest.raises(PareflowError, match=r"Paddle 3's \.json program format"):
            pareflow(given, "--images", folder / "files", "-o", tmp_path / "out")


def test_lowering_keeps_the_function_and_no_name_of_the_users(tmp_path):
    b = Builder()
    x = b.op("HardSwish", b.conv(b.images, 8, name="x'); import os; ('"))
    x = b.op("MaxPool", x, kernel_shape=[2, 2], dilations=[1, 1])
    x = b.op("ReduceMean", x, b.constant([2, 3], dtype=np.int64))
    x = b.op("Reshape", x, b.constant([-1, 8], dtype=np.int64), allowzero=1)
    x = b.op("LayerNormalization", x, *(b.constant(b.random.random(8)) for _ in range(2)))
    x = b.op("Gemm", x, b.constant(b.random.random((5, 8))), b.constant(np.ones(5)), transB=1)
    model = onnx.load(b.save(tmp_path / "m.onnx", x))
    images, low = b.random.standard_normal((2, 3, 16, 16), np.float32), lowered(model)
    onnx.checker.check_model(low, full_check=True)
    np.testing.assert_allclose(run(low, images)[0], run(model, images)[0], rtol=1e-4)
    assert b"import os" not in low.SerializeToString()


@pytest.mark.parametrize(
    "attempt", ["socket.getaddrinfo('localhost', 1)", "os.system('true pip install x')"]
)
def test_the_worker_refuses_the_network_and_pip(attempt):
    guard = f"runpy.run_path({worker.__file__!r})['_refuse_network_and_pip']"
    script = f"import os, runpy, socket, sys; sys.addaudithook({guard}); {attempt}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pareflow does not let Paddle do this" in result.stderr


def test_the_environment_is_built_once_by_two_at_a_time_and_after_an_interruption(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (pins := tmp_path / "pins.txt").write_text("six==1.17.0")
    (leftover := environment.environment_folder(pins) / "half-written").mkdir(parents=True)
    caplog.set_level("INFO", "pareflow")
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(environment.paddle_python, [pins, pins])
    assert first == second == environment.paddle_python(pins)
    subprocess.run([first, "-c", "import six"], check=True)
    assert not leftover.exists()
    assert caplog.text.count("installing") == caplog.text.count("paddle.variants: []") == 1


def test_a_platform_without_a_build_is_a_skip(monkeypatch):
    arm = replace(describe_host(), system="Linux aarch64")
    monkeypatch.setattr(environment, "describe_host", lambda: arm)
    with pytest.raises(UnavailableError, match=r"no build .*\(Linux aarch64"):
        PaddleProcess(threads=1)
