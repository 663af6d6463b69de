"""Run these with `PYTHONPATH=src python -m pytest tests/gpu`. They need no DVC or pydantic."""

import networks
import numpy as np
import photographs
import pytest
import torch

from pareflow import Stopwatch
from pareflow.backends.torch.backend import TorchRunner
from pareflow.models.checkpoint import save_checkpoint
from pareflow.prune.config import FinetuneConfig, PruneConfig
from pareflow.prune.finetuning.loop import finetune
from pareflow.prune.shrinking import shrink

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def test_pytorch_picks_the_gpu_and_waits_for_it(tmp_path):
    model = networks.load("residual")
    save_checkpoint(model, tmp_path)
    with TorchRunner(tmp_path, trust=True, threads=1) as runner:
        (scores,) = runner.run([model.example(3).numpy()])
        runner.prepare([model.example(4096).numpy()])()
        assert torch.cuda.current_stream().query()
        assert runner.device == "cuda"
    np.testing.assert_allclose(scores, model.module(model.example(3)).detach(), atol=1e-2)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_pytorch_replays_a_graph_on_each_new_input(tmp_path, precision):
    model = networks.load("residual")
    save_checkpoint(model, tmp_path)
    batches = [model.example(3), -model.example(3), model.example(1), model.example(3)]
    with TorchRunner(tmp_path, trust=True, threads=1, precision=precision) as runner:
        results = [runner.run([batch.numpy()])[0] for batch in batches]
        assert runner.prepare([batches[0].numpy()])._graph is not None
    for batch, scores in zip(batches, results, strict=True):
        np.testing.assert_allclose(scores, model.module(batch).detach(), atol=2e-2)


def test_onnx_runtime_picks_the_gpu(tmp_path):
    if "CUDAExecutionProvider" not in pytest.importorskip("onnxruntime").get_available_providers():
        pytest.skip("needs onnxruntime-gpu")
    from pareflow.backends.onnxruntime.backend import OnnxRuntimeRunner
    from pareflow.models.export import export_onnx

    model = networks.load("residual")
    export_onnx(model, tmp_path / "model.onnx")
    with OnnxRuntimeRunner(tmp_path / "model.onnx", threads=1) as runner:
        call = runner.prepare([model.example(3).numpy()])
        call()
        (scores,) = call.args[0].copy_outputs_to_cpu()
        assert runner.device == "cuda"
    np.testing.assert_allclose(scores, model.module(model.example(3)).detach(), atol=1e-2)


def test_the_stopwatch_stops_only_when_the_gpu_has():
    matrix = torch.randn(4096, 4096, device="cuda")
    with Stopwatch(torch.cuda.synchronize):
        for _ in range(20):
            matrix @ matrix
    assert torch.cuda.current_stream().query()


def test_fine_tuning_learns_on_the_gpu_and_hands_back_a_cpu_model(tmp_path):
    teacher, student = networks.load("residual"), networks.load("chain")
    crops = photographs.textures(tmp_path, 64, teacher.card.preprocessing)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    epochs = finetune(
        student,
        teacher,
        crops,
        FinetuneConfig(epochs=5, batch_size=8, learning_rate=0.05),
        seed=0,
        folder=tmp_path,
    )
    assert torch.cuda.max_memory_allocated() > before
    assert epochs[-1].validation_loss < epochs[0].validation_loss / 2
    assert student.module(student.example()).device.type == "cpu"


@pytest.mark.parametrize("name", ["residual", "grouped", "transformer"])
@pytest.mark.parametrize("goal", [{"macs": 0.6, "size": "auto"}, {"ratio": 0.5}])
def test_refitting_on_the_gpu_gives_a_cpu_model_that_works(tmp_path, name, goal):
    original = networks.load(name)
    crops = photographs.textures(tmp_path, 64, original.card.preprocessing)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    light, _ = shrink(original, PruneConfig(**goal, device="cuda"), crops)
    assert torch.cuda.max_memory_allocated() > before
    images = torch.from_numpy(next(crops.batches(64)))
    smaller = torch.from_numpy(next(crops.at(light.card.preprocessing).batches(64)))
    wanted = original.module(images)
    assert (light.module(smaller) - wanted).square().mean() < wanted.var(0).mean()
