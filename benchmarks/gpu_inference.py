"""On a GPU: the device layer's overhead, the PyTorch float16 runner, and TensorRT's engines.

Each part runs if what it needs is installed. Weights are random, as only speed is measured.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch

from pareflow.errors import UnavailableError
from pareflow.gpu.device import Buffer, Device, pycuda
from pareflow.gpu.driver import checked, driver, require_gpu
from pareflow.gpu.job import Job
from pareflow.images.clouds import cloudy_input
from pareflow.images.preprocessing import Preprocessing
from pareflow.measure.interleave import time_interleaved
from pareflow.measure.statistics import speedup
from pareflow.models.card import Card
from pareflow.models.checkpoint import save_checkpoint
from pareflow.models.classifier import Classifier
from pareflow.runtimes.pytorch import TorchRunner, freeze

FP16_TARGETS = {1: 4.0, 100: 2.3}  # by batch size
OVERHEAD_TARGET = 1.05
SECONDS = 3


def compare(what: str, slow: Callable[[], object], quick: Callable[[], object]) -> float:
    before, after = time_interleaved([slow, quick], SECONDS)
    ratio = speedup(before, after)
    print(
        f"{what}: {1000 * np.median(before):.3f} ms against {1000 * np.median(after):.3f} ms, "
        "{:.3f}× ({:.3f} to {:.3f})".format(*ratio)
    )
    return ratio.value


def eager(module: torch.nn.Module, batch: torch.Tensor) -> None:
    with torch.inference_mode():
        module(batch)
    torch.cuda.synchronize()


def overhead(module: torch.nn.Module, images: np.ndarray, classes: int) -> float:
    """Both sides run the same kernels on the same stream: the network in float16."""
    cuda, api, device = pycuda(), driver(), Device(0)
    frozen, layout = freeze(module, torch.tensor(images, device="cuda"), torch.float16)
    stream = torch.cuda.ExternalStream(device.stream.handle)
    with device:
        source, target = (
            Buffer(images.shape, np.float32),
            Buffer((len(images), classes), np.float32),
        )
    given, scores = (torch.as_tensor(_Memory(each), device="cuda") for each in (source, target))
    handle = api.CUstream(device.stream.handle)

    def enqueue(_: int) -> None:
        # Once warm, torch takes its memory from blocks that it keeps for this stream alone.
        with torch.inference_mode(), torch.cuda.stream(stream):
            scores.copy_(frozen(given.to(torch.float16, memory_format=layout)))

    for _ in range(5):
        enqueue(0)
    torch.cuda.synchronize()
    mode = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
    checked(api.cuStreamBeginCapture(handle, mode), "begin a capture")
    enqueue(0)
    graph = checked(api.cuStreamEndCapture(handle), "end a capture")
    replay = checked(api.cuGraphInstantiate(graph, 0), "prepare a graph")

    def by_hand() -> Any:
        np.copyto(source.host, images)
        cuda.memcpy_htod_async(source.address, source.host, device.stream)
        api.cuGraphLaunch(replay, handle)
        cuda.memcpy_dtoh_async(target.host, target.address, device.stream)
        device.stream.synchronize()
        return target.host.copy()

    job = Job(device, [source], [target], enqueue)

    def ours() -> Any:
        with device:
            return job.run([images])[0]

    with device:  # for the bare loop
        for _ in range(3):
            np.testing.assert_allclose(ours(), by_hand(), rtol=1e-2, atol=1e-2)
        assert job.replays
        return compare(f"batch {len(images)}, the device layer against a bare loop", ours, by_hand)


class _Memory:
    """Shows a buffer to torch."""

    def __init__(self, buffer: Buffer) -> None:
        self.__cuda_array_interface__ = {
            "shape": buffer.host.shape,
            "typestr": buffer.host.dtype.str,
            "data": (buffer.address, False),
            "version": 3,
        }


def engines(model: Classifier, folder: Path, runner: TorchRunner, batches: list[Any]) -> None:
    from pareflow import Calibration, InferenceTRT, onnx2trt
    from pareflow.engines.settings import Settings
    from pareflow.engines.toolchain import Toolchain
    from pareflow.models.export import export_onnx

    Toolchain.that_runs(Settings())
    export_onnx(model, file := folder / "model.onnx")
    picture = partial(cloudy_input, model.card.preprocessing)
    calibration = Calibration(range(32), picture, batches[0].shape, folder / "cache")
    for precision in ("fp32", "fp16", "int8"):
        onnx2trt(file, folder / "engine", precision, calibration, batch_sizes=list(FP16_TARGETS))
        with InferenceTRT(folder / "engine") as engine:
            for images in batches:
                what = f"batch {len(images)}, PyTorch fp16 against TensorRT {precision}"
                compare(what, runner.prepare([images]), engine.prepare([images]))
                transferring = (partial(each.run, [images]) for each in (runner, engine))
                compare(f"{what}, with transfers", *transferring)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architecture", default="resnet18", help="one of timm's")
    name = parser.parse_args().architecture
    try:
        print(require_gpu(0).name)
    except UnavailableError as reason:
        print(f"not measured: {reason}")
        return
    model = Classifier(timm.create_model(name).eval(), Card(f"timm:{name}", Preprocessing(), 1000))
    batches, missed = [model.example(size).numpy() for size in FP16_TARGETS], False
    with tempfile.TemporaryDirectory() as temporary:
        save_checkpoint(model, folder := Path(temporary))
        runner, module = TorchRunner(folder, threads=1, precision="fp16"), timm.create_model(name)
        module = module.eval().cuda()
        for images, target in zip(batches, FP16_TARGETS.values(), strict=True):
            what = f"batch {len(images)}, eager fp32 against the fp16 runner (target {target}×)"
            slow = partial(eager, module, torch.tensor(images, device="cuda"))
            missed |= compare(what, slow, runner.prepare([images])) < target
        try:
            missed |= max(overhead(module, images, 1000) for images in batches) > OVERHEAD_TARGET
            engines(model, folder, runner, batches)
        except (UnavailableError, ImportError) as reason:
            print(f"the rest is not measured: {reason}")
    sys.exit(missed)


if __name__ == "__main__":
    main()
