"""The training benchmark: every variant and kind of convolution in turn, by rising batch size."""

import gc
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import datetime

import torch
from torch import nn

from pareflow.errors import PareflowError, first_line
from pareflow.layers import Im2ColConv, QuantizedIm2ColConv
from pareflow.machine import usable_cores
from pareflow.measure.host import describe_host
from pareflow.measure.stopwatch import Stopwatch
from pareflow.measure.training.config import IM2COL, INT8, NATIVE, TrainingConfig
from pareflow.measure.training.forecast import Forecast, Seen, with_pilots
from pareflow.measure.training.memory import available_memory
from pareflow.measure.training.results import Case, TrainingResults
from pareflow.measure.training.step import TrainingStep
from pareflow.measure.training.trial import Trial
from pareflow.models.card import Card
from pareflow.models.classifier import Classifier
from pareflow.models.torch_device import torch_device

logger = logging.getLogger(__name__)

_COPIES: dict[str, Callable[[nn.Module], nn.Module]] = {
    IM2COL: Im2ColConv.throughout,
    INT8: QuantizedIm2ColConv.throughout,
    NATIVE: deepcopy,
}


def benchmark_training(
    models: Mapping[str, Classifier],
    baseline: str,
    protocol: TrainingConfig,
    *,
    clock: Callable[[], float] = time.perf_counter,
) -> TrainingResults:
    """Sets torch's threads, seed and arithmetic for the process. The models are left untouched."""
    started, chosen = datetime.now().astimezone(), torch_device(protocol.device)
    threads = protocol.threads or usable_cores()
    protocol = _settled(protocol, models[baseline].card, chosen)
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    torch.manual_seed(protocol.seed)
    if chosen == "cuda":
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")  # TF32, which cuDNN has by default
    contenders = [
        _Contender(name, model, convolution, protocol, chosen, clock)
        for convolution in protocol.convolutions
        for name, model in models.items()
    ]
    cases = []
    for batch in with_pilots(protocol.batch_sizes):
        if batch in protocol.batch_sizes:
            logger.info("batch %d; cases: %d", batch, len(contenders))
            cases += _take_turns(contenders, batch, protocol)
        else:
            for contender in contenders:
                contender.pilot(batch)
    return TrainingResults(
        started.isoformat(timespec="seconds"),
        describe_host(),
        chosen,
        threads,
        protocol,
        baseline,
        cases,
    )


def _settled(protocol: TrainingConfig, card: Card, device: str) -> TrainingConfig:
    if (protocol.classes or 0) > card.outputs:
        raise PareflowError(
            f"training.classes is {protocol.classes}, but the model has {card.outputs} outputs."
        )
    size = protocol.image_size or list(card.preprocessing.shape[1:])
    return protocol.updated(
        image_size=[size, size] if isinstance(size, int) else size,
        classes=protocol.classes or card.outputs,
        cuda_graphs=protocol.cuda_graphs and device == "cuda",
    )


def _take_turns(contenders: list["_Contender"], batch: int, protocol: TrainingConfig) -> list[Case]:
    for contender in contenders:
        contender.begin(batch)
        contender.warm_up()
    gc.collect()
    for _ in range(protocol.profiles):
        for contender in contenders:
            contender.profile()
    return [contender.finish() for contender in contenders]


@dataclass
class _Contender:
    """A variant with one kind of convolution. Whatever stops a case becomes that case's status."""

    variant: str
    model: Classifier
    convolution: str
    protocol: TrainingConfig
    device: str
    clock: Callable[[], float]
    _trial: Trial | None = None
    _case: Case = field(init=False)

    def __post_init__(self) -> None:
        self._forecast = Forecast(3 * sum(p.nbytes for p in self.model.module.parameters()))

    def begin(self, batch: int) -> None:
        params = sum(parameter.numel() for parameter in self.model.module.parameters())
        self._case = Case(self.variant, self.convolution, batch, params)
        # A GPU that runs out says so. Linux would kill the process instead.
        memory = available_memory() if self.device == "cpu" else math.inf
        if obstacle := self._forecast.obstacle(batch, self.protocol.max_seconds, memory):
            self._give_up(obstacle)
            return
        with self._attempt():
            synchronize = torch.cuda.synchronize if self.device == "cuda" else None
            watch = Stopwatch(synchronize, clock=self.clock)
            self._trial = Trial(self._step(batch), self.protocol, watch)
            self._trial.first_step()

    def pilot(self, batch: int) -> None:
        self.begin(batch)
        if self._trial:
            with self._attempt():
                self._trial.first_step()  # again, since the very first is slow
        self._remember()

    def warm_up(self) -> None:
        with self._attempt():
            if self._trial and not self._trial.warm_up():
                seconds = self._trial.step_seconds
                self._remember()
                self._give_up(
                    f"does not fit in {self.protocol.max_seconds:g} s: a step took {seconds:.2g} s"
                )

    def profile(self) -> None:
        with self._attempt():
            if self._trial:
                self._trial.profile()

    def finish(self) -> Case:
        with self._attempt():
            if self._trial:
                self._case = self._trial.finish(self._case)
        self._remember()
        return self._case

    def _step(self, batch: int) -> TrainingStep:
        assert isinstance(self.protocol.image_size, list)
        random = torch.Generator().manual_seed(self.protocol.seed)
        shape = batch, self.model.card.preprocessing.shape[0], *self.protocol.image_size
        images = torch.randn(shape, generator=random).to(self.device)
        labels = torch.randint(self.protocol.classes or 0, (batch,), generator=random)
        module = _COPIES[self.convolution](self.model.module).to(self.device)
        # In channels-last, oneDNN never returns from the backward pass of some narrow layers.
        may_hang = self.convolution == NATIVE and self.device == "cpu"
        if not may_hang and _takes_channels_last(module, images):
            images = images.contiguous(memory_format=torch.channels_last)
            module = module.to(memory_format=torch.channels_last)
        return TrainingStep(module, images, labels.to(self.device), self.protocol, self.clock)

    def _remember(self) -> None:
        """Note what the trial cost, and release it."""
        if trial := self._trial:
            self._forecast.seen.append(Seen(self._case.batch, trial.step_seconds, trial.peak_bytes))
        self._trial = None

    def _give_up(self, reason: str) -> None:
        self._case, self._trial = replace(self._case, status=reason), None

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the user's model may raise anything in train mode
            full = isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error)
            self._give_up("does not fit in memory" if full else f"failed: {first_line(error)}")


def _takes_channels_last(module: nn.Module, images: torch.Tensor) -> bool:
    """`view` after a convolution works only in the default layout."""
    layout = torch.channels_last
    try:
        with torch.no_grad():
            twin = deepcopy(module).to(memory_format=layout)
            twin(images[:2].contiguous(memory_format=layout))
    except RuntimeError:
        return False
    return True
