"""PyTorch."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from pareflow.errors import PareflowError
from pareflow.models.checkpoint import load_checkpoint
from pareflow.runtimes.runner import Arrays, Device, Runner


def torch_device(device: Device) -> str:
    if device == "cuda" and not torch.cuda.is_available():
        raise PareflowError("PyTorch finds no GPU here. Choose the device `auto` or `cpu`.")
    return "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"


class TorchRunner(Runner):
    """Sets torch's thread count and denormal handling, which belong to the whole process."""

    runtime = "torch"

    def __init__(self, checkpoint: Path, *, threads: int, device: Device = "auto") -> None:
        self.device, self.threads = torch_device(device), threads
        # Before any other work: worker threads inherit the flag only when they start.
        torch.set_flush_denormal(True)
        torch.set_num_threads(threads)
        torch.backends.cudnn.benchmark = True

        self._module = load_checkpoint(checkpoint).module.to(self.device)
        self._frozen: dict[tuple[int, ...], tuple[Any, torch.memory_format]] = {}

    def run(self, inputs: Arrays) -> list[NDArray[Any]]:
        return [self.prepare(inputs)().cpu().numpy()]

    def prepare(self, inputs: Arrays) -> Callable[[], torch.Tensor]:
        (images,) = inputs
        batch = torch.tensor(images, device=self.device)
        if images.shape not in self._frozen:  # a trace may have its batch size baked in
            self._frozen[images.shape] = freeze(self._module, batch)
        frozen, layout = self._frozen[images.shape]
        batch, on_gpu = batch.contiguous(memory_format=layout), self.device == "cuda"

        def call() -> torch.Tensor:
            with torch.inference_mode():
                scores: torch.Tensor = frozen(batch)
            if on_gpu:
                torch.cuda.synchronize()
            return scores

        return call

    def close(self) -> None:
        del self._module, self._frozen


def freeze(module: torch.nn.Module, batch: torch.Tensor) -> tuple[Any, torch.memory_format]:
    """Fold BatchNorm and constants, and take Python out of the forward pass.

    TorchScript is deprecated, but `torch.compile` needs a C++ compiler on every host.
    """

    def traced(layout: torch.memory_format) -> tuple[Any, torch.memory_format]:
        laid_out = deepcopy(module).to(memory_format=layout)
        example = batch.contiguous(memory_format=layout)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            return torch.jit.freeze(torch.jit.trace(laid_out, example, check_trace=False)), layout

    try:
        return traced(torch.channels_last)
    except RuntimeError:  # `view` after a convolution works only in the default layout
        return traced(torch.contiguous_format)
