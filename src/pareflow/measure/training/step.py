"""One SGD step on made-up data, in three timed parts."""

import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from pareflow.measure.stopwatch import Stopwatch
from pareflow.measure.training.config import TrainingConfig
from pareflow.measure.training.memory import peak_allocation
from pareflow.measure.training.results import Run

_SETTLING_STEPS = 3  # on a GPU, while cuDNN tunes itself and the libraries set up


class TrainingStep:
    """Takes over `module`, which must be on `images`' device, and trains it on those images."""

    def __init__(
        self,
        module: nn.Module,
        images: Tensor,
        labels: Tensor,
        config: TrainingConfig,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.module = module.train().requires_grad_()
        synchronize = torch.cuda.synchronize if images.is_cuda else None
        self.new_watch = partial(Stopwatch, synchronize, clock=clock)
        self._images, self._labels, self.config = images, labels, config
        self._optimiser = torch.optim.SGD(
            module.parameters(), config.learning_rate, config.momentum
        )
        # Made now, so that the first step holds as much memory as any other.
        momenta = {p: torch.zeros_like(p) for p in module.parameters() if config.momentum}
        for parameter, momentum in momenta.items():
            self._optimiser.state[parameter]["momentum_buffer"] = momentum
        held = *module.parameters(), *module.buffers(), *momenta.values(), images, labels
        self._held_bytes = sum(tensor.nbytes for tensor in held)
        self._graphs: list[torch.cuda.CUDAGraph] = []
        if images.is_cuda:
            self._settle()

    def run(self) -> Run:
        watch, milliseconds = self.new_watch().start(), []
        for part in [graph.replay for graph in self._graphs] or self._parts():
            part()
            milliseconds.append(round(1000 * watch.lap(), 4))
        return Run(*milliseconds)

    def run_untimed(self) -> None:
        """Operator by operator, even where there are graphs."""
        for part in self._parts():
            part()

    def peak_bytes(self) -> int:
        """Runs a step, and returns the most that its tensors took, the model's among them."""
        return self._held_bytes + peak_allocation(self.run_untimed, self._images.device)

    def capture_graphs(self) -> None:
        """From now on, `run` replays a CUDA graph for each part."""
        pool = torch.cuda.graph_pool_handle()  # one for all, as each reads what the last wrote
        for part in self._parts():
            self._graphs.append(torch.cuda.CUDAGraph())
            # The first restores the stream even if the capture fails, which the second does not.
            with (
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(self._graphs[-1], pool),
            ):
                part()

    def _parts(self) -> list[Callable[[], None]]:
        losses: list[Tensor] = []
        return [lambda: losses.append(self._loss()), lambda: losses.pop().backward(), self._update]

    def _loss(self) -> Tensor:
        device, mixed = self._images.device.type, self.config.mixed_precision
        # A CUDA graph cannot capture autocast's cache.
        with torch.autocast(device, torch.bfloat16, enabled=mixed, cache_enabled=False):
            scores = self.module(self._images)
            if not isinstance(scores, Tensor):  # Inception adds auxiliary scores when it trains
                scores = scores[0]
            return nn.functional.cross_entropy(scores, self._labels)

    def _update(self) -> None:
        self._optimiser.step()
        self._optimiser.zero_grad()

    def _settle(self) -> None:
        """On a stream of its own, as capturing a graph requires."""
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(_SETTLING_STEPS):
                self.run_untimed()
        torch.cuda.synchronize()
        self.run_untimed()  # cuBLAS takes a workspace per stream, which is not this case's cost
