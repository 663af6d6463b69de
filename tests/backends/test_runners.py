import os
import subprocess
import sys
from pathlib import Path

import networks
import numpy as np
import onnxruntime
import photographs
import pytest
import torch
from onnx_models import Builder

from pareflow.backends import FLOAT_BACKENDS
from pareflow.backends.onnxruntime.backend import OnnxRuntimeRunner
from pareflow.backends.registry import open_artifact, runnable
from pareflow.backends.torch.backend import TorchRunner, freeze
from pareflow.errors import PareflowError
from pareflow.measure.interleave import time_interleaved
from pareflow.models.artifact import checkpoint_artifact, onnx_artifact
from pareflow.models.checkpoint import save_checkpoint
from pareflow.models.export import export_onnx
from pareflow.models.recommended import pack
from pareflow.models.trust import trusting

RUNTIMES = FLOAT_BACKENDS


@pytest.fixture(scope="module")
def model():
    return networks.load("typed_width")  # its `view` cannot run channels-last


@pytest.fixture(scope="module")
def files(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_checkpoint(model, folder)
    export_onnx(model, folder / "model.onnx")
    models = [checkpoint_artifact(folder), onnx_artifact(folder / "model.onnx")]
    with trusting(True):
        yield {
            model.runtime: model
            for model in runnable(models, RUNTIMES, "cpu")
            if model.precision == "fp32"
        }


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_results_match_the_model_and_outlive_later_calls(model, files, runtime):
    batches = [model.example(3), -model.example(3), model.example(1)]
    with open_artifact(files[runtime], 1, "cpu") as runner:
        results = [runner.run([batch.numpy()])[0] for batch in batches]
        assert (runner.runtime, runner.device, runner.threads) == (runtime, "cpu", 1)
    for batch, scores in zip(batches, results, strict=True):
        np.testing.assert_allclose(scores, model.module(batch).detach(), atol=1e-5)


@pytest.mark.parametrize("runtime", ["torch", "onnxruntime"])
def test_a_gpu_that_is_not_there_is_an_error_not_the_cpu(files, runtime):
    if torch.cuda.is_available():
        pytest.skip("there is a GPU")
    with pytest.raises(PareflowError, match="GPU here"):
        open_artifact(files[runtime], 1, "cuda")


def test_pytorch_runs_channels_last_with_batch_norm_folded():
    model = networks.load("residual")
    frozen, layout = freeze(model.module, model.example())
    assert layout == torch.channels_last
    assert "aten::conv" in str(frozen.graph).replace("_convolution", "conv")
    assert "batch_norm" not in str(frozen.graph)


def test_pytorch_in_float16_takes_and_gives_float32(model, files):
    batch = model.example(3)
    with TorchRunner(files["torch"].file, threads=1, device="cpu", precision="fp16") as runner:
        (scores,) = runner.run([batch.numpy()])
        assert runner.prepare([batch.numpy()])().dtype == torch.float16
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, model.module(batch).detach(), atol=1e-2)


def test_a_model_that_insists_on_float32_still_runs_in_float16():
    module = networks.Wired(lambda m, x: m.net(x.float() / 2), net=networks.chain()).eval()
    batch = torch.rand(2, 3, 16, 16)
    frozen, layout = freeze(module, batch, torch.float16)
    scores = frozen(batch.to(torch.float16, memory_format=layout))
    assert scores.dtype == torch.float16
    np.testing.assert_allclose(scores.detach(), module(batch).detach(), atol=1e-2)


def test_onnx_runtime_computes_the_timed_call_into_one_buffer(model, files):
    with open_artifact(files["onnxruntime"], 1, "cpu") as runner:
        call = runner.prepare([model.example(4).numpy().copy()])
        (binding,) = call.args
        outputs = []
        for _ in range(3):
            call()
            outputs += binding.get_outputs()  # kept alive, so that a new buffer would differ
        assert len({output.data_ptr() for output in outputs}) == 1
        np.testing.assert_allclose(
            outputs[0].numpy(), model.module(model.example(4)).detach(), atol=1e-5
        )
        level = runner._session.get_session_options().graph_optimization_level
        assert level == onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL


def test_every_pytorch_thread_flushes_denormals(files):
    script = f"""
import numpy, pathlib, torch
from pareflow.backends.torch.backend import TorchRunner
from pareflow.models.trust import trusting
denormals = torch.from_numpy(numpy.ones(1_000_000, numpy.int32).view(numpy.float32))
with trusting(True):
    TorchRunner(pathlib.Path({str(files["torch"].file)!r}), threads=2, device="cpu")
print(int((denormals * 2).view(torch.int32).count_nonzero()), torch.get_num_threads())
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[1])
    assert output.split() == [b"0", b"2"]


def test_onnx_runtime_keeps_no_telemetry_id(tmp_path):
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    script = "import os, pareflow.graph.sessions; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment | home) == b"1\n"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_predictor_leaves_its_callers_arithmetic_alone(model, files, runtime, tmp_path):
    pack(files[runtime], model.card.preprocessing, "abcdef", tmp_path / "folder")
    script = f"""
import numpy, torch
from pareflow import Predictor
def kept():
    denormals = numpy.ones(1_000_000, numpy.int32).view(numpy.float32)
    doubled = denormals * 2, (torch.from_numpy(denormals) * 2).numpy()
    return all(each.view(numpy.int32).all() for each in doubled) and torch.get_num_threads()
torch.set_num_threads(3)
with Predictor({str(tmp_path / "folder")!r}, threads=2, device="cpu", trust=True) as predictor:
    predictor.classify({str(photographs.write(tmp_path / "a.png"))!r})
    print(kept())
print(kept())
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[1])
    assert output.split() == [b"3", b"3"]


def test_onnx_runtime_flushes_denormals_while_it_runs_or_is_timed(tmp_path):
    b, denormals = Builder(), np.ones((1, 3, 16, 16), np.int32).view(np.float32)
    b.save(tmp_path / "double.onnx", b.op("Add", b.images, b.images))
    with OnnxRuntimeRunner(tmp_path / "double.onnx", threads=1, device="cpu") as runner:
        assert not runner.run([denormals])[0].view(np.int32).any()
    seen = set()
    time_interleaved([lambda: seen.add((2 * denormals).view(np.int32).max())], seconds=0.001)
    assert seen == {0}
    assert (2 * denormals).view(np.int32).all()


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_predictor_works_in_a_fork_and_after_the_main_thread(model, files, runtime, tmp_path):
    pack(files[runtime], model.card.preprocessing, "aaaaaa", tmp_path / "folder")
    script = f"""
import os, threading
from pareflow import Predictor
predictor = Predictor({str(tmp_path / "folder")!r}, threads=1, device="cpu", trust=True)
def answer():
    print(predictor.classify({str(photographs.write(tmp_path / "a.png"))!r}), flush=True)
answer()
if not os.fork():
    answer()
    os._exit(0)
os.wait()
threading.Thread(target=lambda: (threading.main_thread().join(), answer())).start()
"""
    command = [sys.executable, "-c", script]
    assert (
        subprocess.check_output(command, cwd=Path(__file__).parents[1], timeout=120) == b"a\n" * 3
    )
