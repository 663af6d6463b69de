"""PyTorch."""

import logging
import warnings
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pareflow.arrays import Array, Arrays
from pareflow.backends.backend import Backend
from pareflow.backends.runner import Runner
from pareflow.backends.torch.isolated import IsolatedTorchRunner
from pareflow.devices import ran_on
from pareflow.errors import first_line
from pareflow.models.artifact import Artifact
from pareflow.models.checkpoint import load_checkpoint
from pareflow.models.torch_device import torch_device
from pareflow.sections import Device

logger = logging.getLogger(__name__)

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16}
_WARM_UPS = 3  # TorchScript and cuDNN choose their kernels in these, which a capture forbids


class TorchRunner(Runner):
    """Sets torch's thread count and denormal handling, which stay with the calling thread."""

    runtime = "torch"

    def __init__(
        self, checkpoint: Path, *, threads: int, device: Device = "auto", precision: str = "fp32"
    ) -> None:
        self.device, self.threads, self.precision = torch_device(device), threads, precision
        # Before any other work: worker threads inherit the flag only when they start.
        torch.set_flush_denormal(True)
        torch.set_num_threads(threads)
        if self.device == "cuda":
            torch.backends.cudnn.benchmark = True

        self._module = load_checkpoint(checkpoint).module.to(self.device)
        self._passes: dict[tuple[int, ...], _Pass] = {}

    def run(self, inputs: Arrays) -> list[Array]:
        return [self.prepare(inputs)().cpu().numpy().astype(np.float32)]

    def prepare(self, inputs: Arrays) -> Callable[[], torch.Tensor]:
        (images,) = inputs
        batch = torch.tensor(images, device=self.device)
        if images.shape not in self._passes:  # a trace may have its batch size baked in
            self._passes[images.shape] = _Pass(self._module, batch, _DTYPES[self.precision])
        self._passes[images.shape].batch.copy_(batch)
        return self._passes[images.shape]

    def close(self) -> None:
        del self._module, self._passes


class _Pass:
    """The forward pass for one shape, on `batch`. On a GPU it is the replay of a CUDA graph."""

    def __init__(self, module: torch.nn.Module, example: torch.Tensor, dtype: torch.dtype) -> None:
        self._frozen, layout = freeze(module, example, dtype)
        self.batch = example.to(dtype, memory_format=layout, copy=True)
        self._graph: torch.cuda.CUDAGraph | None = None
        if self.batch.is_cuda:
            self._capture()

    def __call__(self) -> torch.Tensor:
        if self._graph:
            self._graph.replay()
        else:
            self._forward()
        if self.batch.is_cuda:
            torch.cuda.synchronize()
        return self._scores

    def _forward(self) -> None:
        with torch.inference_mode():
            self._scores: torch.Tensor = self._frozen(self.batch)

    def _capture(self) -> None:
        aside, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(aside):
            for _ in range(_WARM_UPS):
                self._forward()
            try:
                with torch.cuda.graph(graph, stream=aside):
                    self._forward()
                self._graph = graph
            except RuntimeError as error:  # it waits for the GPU on its way
                logger.warning("the model runs without a CUDA graph: %s", first_line(error))
        torch.cuda.synchronize()


def freeze(
    module: torch.nn.Module, batch: torch.Tensor, dtype: torch.dtype = torch.float32
) -> tuple[Any, torch.memory_format]:
    """Fold BatchNorm and constants, and take Python out of the forward pass.

    TorchScript is deprecated, but `torch.compile` needs a C++ compiler on every host.
    """

    def traced(autocast: bool, layout: torch.memory_format) -> tuple[Any, torch.memory_format]:
        stored = torch.float32 if autocast else dtype
        laid_out = deepcopy(module).to(stored).to(memory_format=layout)
        example = batch.to(dtype, memory_format=layout)
        casting = torch.autocast(batch.device.type, torch.float16, autocast, cache_enabled=False)
        with torch.no_grad(), casting, warnings.catch_warnings(action="ignore"):
            return torch.jit.freeze(torch.jit.trace(laid_out, example, check_trace=False)), layout

    # `view` after a convolution works only in the default layout, and a model that makes float32
    # tensors of its own runs in float16 only under autocast.
    autocasts = [False] if dtype == torch.float32 else [False, True]
    *ways, last = product(autocasts, [torch.channels_last, torch.contiguous_format])
    for way in ways:
        with suppress(RuntimeError):
            return traced(*way)
    return traced(*last)


class PyTorch(Backend):
    name = "torch"

    def describe(self, device: Device) -> str:
        return f"{torch.__version__}, {ran_on(torch_device(device))}"

    def open(self, model: Artifact, *, threads: int, device: Device) -> Runner:
        return TorchRunner(model.file, threads=threads, device=device, precision=model.precision)

    def serve(self, model: Artifact, *, threads: int, device: Device) -> Runner:
        return IsolatedTorchRunner(partial(self.open, model, threads=threads, device=device))

    def precisions(self, model: Artifact, device: Device) -> list[str]:
        """On a CPU, float16 is seldom faster."""
        return ["fp32", "fp16"] if torch_device(device) == "cuda" else ["fp32"]


BACKEND = PyTorch()
