"""On a GPU: eager PyTorch beside pareflow's runners, and `InferenceTRT` beside a bare loop."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from zoo import BATCHES, DENSE, Model, options, tensorrt_or_exit

from pareflow import InferenceTRT
from pareflow.backends.tensorrt.flavour import Flavour
from pareflow.backends.torch.backend import TorchRunner
from pareflow.measure.interleave import time_interleaved
from pareflow.measure.statistics import speedup
from pareflow.models.checkpoint import save_checkpoint
from pareflow.models.classifier import Classifier
from pareflow.models.metadata import read_card

# Over eager fp32, by batch size.
FP16_TARGETS, ENGINE_TARGETS = {1: 4.0, 100: 2.3}, {1: 10.0, 100: 1.0}
OVERHEAD_TARGET = 1.05
SECONDS = 1.5
Call = Callable[[], object]


def compare(what: str, calls: dict[str, Call]) -> dict[str, float]:
    """How many times as fast as the first each is."""
    turns = time_interleaved(list(calls.values()), SECONDS, on_gpu=range(len(calls)))
    timed = [each.seconds for each in turns]
    gains = {name: speedup(timed[0], samples) for name, samples in zip(calls, timed, strict=True)}
    print(what)
    for (name, gain), samples in zip(gains.items(), timed, strict=True):
        ratio = "{:.3f}× ({:.3f} to {:.3f})".format(*gain)
        print(f"  {name:14} {1000 * np.median(samples):.3f} ms  {ratio}", flush=True)
    return {name: gain.value for name, gain in gains.items()}


def eager(module: torch.nn.Module, batch: torch.Tensor) -> None:
    with torch.inference_mode():
        module(batch)
    torch.cuda.synchronize()


class BareLoop:
    """What an expert would write for one batch size: pinned buffers, a stream and a graph."""

    def __init__(self, flavour: Flavour, file: Path, images: Any) -> None:
        from cuda.bindings import driver

        self.driver, self.images = driver, images
        self.runtime = flavour.api.Runtime(flavour.logger)
        self.engine = self.runtime.deserialize_cuda_engine(file.read_bytes())
        self.context, self.stream = self.engine.create_execution_context(), torch.cuda.Stream()
        self.handle = driver.CUstream(self.stream.cuda_stream)
        self.context.set_optimization_profile_async(BATCHES.index(len(images)), int(self.handle))
        names = [self.engine.get_tensor_name(index) for index in (0, 1)]
        self.context.set_input_shape(names[0], images.shape)
        shapes = [tuple(self.context.get_tensor_shape(name)) for name in names]
        self.tensors = [torch.zeros(shape, device="cuda") for shape in shapes]
        self.pinned = [torch.zeros(shape, pin_memory=True).numpy() for shape in shapes]
        for name, tensor in zip(names, self.tensors, strict=True):
            self.context.set_tensor_address(name, tensor.data_ptr())
        (source, target), (given, scores) = self.tensors, self.pinned
        self.up = source.data_ptr(), given.ctypes.data, given.nbytes, self.handle
        self.down = scores.ctypes.data, target.data_ptr(), scores.nbytes, self.handle
        self.context.execute_async_v3(int(self.handle))
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=self.stream):
            self.context.execute_async_v3(int(self.handle))
        self.graph, self.replay = graph, driver.CUgraphExec(graph.raw_cuda_graph_exec())

    def compute(self) -> None:
        self.driver.cuGraphLaunch(self.replay, self.handle)
        self.driver.cuStreamSynchronize(self.handle)

    def predict(self) -> Any:
        np.copyto(self.pinned[0], self.images)
        self.driver.cuMemcpyHtoDAsync(*self.up)
        self.driver.cuGraphLaunch(self.replay, self.handle)
        self.driver.cuMemcpyDtoHAsync(*self.down)
        self.driver.cuStreamSynchronize(self.handle)
        return self.pinned[1].copy()


def overhead(flavour: Flavour, engine: InferenceTRT, images: Any) -> float:
    """The larger of the two: with the transfers, and without."""
    bare, what = BareLoop(flavour, engine.engine_path, images), f"batch {len(images)}"
    np.testing.assert_array_equal(engine.predict(images), bare.predict())
    whole: dict[str, Call] = {"predict": partial(engine.predict, images), "bare loop": bare.predict}
    alone = {"as timed": engine.prepare([images]), "bare loop": bare.compute}
    return max(compare(what, calls)["bare loop"] for calls in (whole, alone))


def main() -> None:
    given, met = options(__doc__, ["resnet18"]).parse_args(), True
    flavour = tensorrt_or_exit()
    for model in (Model(name, DENSE, given.work, given.calibration) for name in given.families):
        # Weights do not change the time.
        module = timm.create_model(model.source.removeprefix("timm:")).eval()
        with tempfile.TemporaryDirectory() as folder:
            save_checkpoint(Classifier(module, read_card(model.onnx())), Path(folder))
            half = TorchRunner(Path(folder), threads=1, precision="fp16")
        engines = {kind: InferenceTRT(model.engine(kind)) for kind in ("fp16", "int8")}
        for batch in BATCHES:
            images = next(model.crops(given.calibration).batches(batch))
            gains = compare(
                f"{model.family}, batch {batch}",
                {
                    "eager fp32": partial(eager, module.cuda(), torch.tensor(images).cuda()),
                    "PyTorch fp16": half.prepare([images]),
                    **{kind: engine.prepare([images]) for kind, engine in engines.items()},
                },
            )
            best = max(engines, key=gains.__getitem__)
            met &= gains["PyTorch fp16"] >= FP16_TARGETS[batch]
            met &= gains[best] >= ENGINE_TARGETS[batch]
            met &= overhead(flavour, engines[best], images) <= OVERHEAD_TARGET
    sys.exit(not met)


if __name__ == "__main__":
    main()
