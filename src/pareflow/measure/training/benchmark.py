"""The training benchmark: every variant and kind of convolution in turn, by rising batch size."""

import gc
import logging
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import zip_longest

import torch
from torch import nn

from pareflow.errors import PareflowError, first_line
from pareflow.layers import Im2ColConv, QuantizedIm2ColConv
from pareflow.machine import usable_cores
from pareflow.measure.host import describe_host
from pareflow.measure.training.config import IM2COL, INT8, NATIVE, TrainingConfig
from pareflow.measure.training.forecast import BatchCost, Forecast, with_pilots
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
    config: TrainingConfig,
    *,
    clock: Callable[[], float] = time.perf_counter,
) -> TrainingResults:
    """Sets torch's threads, seed and arithmetic for the process. The models are left untouched."""
    started = datetime.now().astimezone().isoformat(timespec="seconds")
    chosen, threads = torch_device(config.device), config.threads or usable_cores()
    config = _settled(config, models[baseline].card, chosen)
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    torch.manual_seed(config.seed)
    if chosen == "cuda":
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")  # TF32, which cuDNN has by default
    contenders = [
        _Contender(name, model, convolution, _for(model, models[baseline], config), chosen, clock)
        for convolution in config.convolutions
        for name, model in models.items()
    ]
    cases = []
    for batch in with_pilots(config.batch_sizes):
        if batch in config.batch_sizes:
            logger.info("batch %d; cases: %d", batch, len(contenders))
        cases += _take_turns(contender.measure(batch) for contender in contenders)
    reported = [case for case in cases if case.batch in config.batch_sizes]
    return TrainingResults(started, describe_host(), chosen, threads, config, baseline, reported)


def _settled(config: TrainingConfig, card: Card, device: str) -> TrainingConfig:
    if (config.classes or 0) > card.outputs:
        raise PareflowError(
            f"training.classes is {config.classes}, but the model has {card.outputs} outputs."
        )
    size = config.image_size or list(card.preprocessing.shape[1:])
    return config.updated(
        image_size=[size, size] if isinstance(size, int) else size,
        classes=config.classes or card.outputs,
        cuda_graphs=config.cuda_graphs and device == "cuda",
    )


def _for(variant: Classifier, baseline: Classifier, config: TrainingConfig) -> TrainingConfig:
    """A variant with a smaller input trains on images that are as much smaller."""
    assert isinstance(config.image_size, list)
    crops = variant.card.preprocessing.crop, baseline.card.preprocessing.crop
    sides = zip(config.image_size, *crops, strict=True)
    return config.updated(image_size=[max(side * own // whole, 1) for side, own, whole in sides])


def _take_turns(measurements: Iterable[Iterator[Case | None]]) -> list[Case]:
    rounds = zip_longest(*measurements)
    warm_ups = next(rounds, ())
    gc.collect()
    return [case for turns in zip(warm_ups, *rounds, strict=True) for case in turns if case]


@dataclass
class _Contender:
    """A variant with one kind of convolution. Whatever stops a case becomes that case's status."""

    variant: str
    model: Classifier
    convolution: str
    config: TrainingConfig
    device: str
    clock: Callable[[], float]

    def __post_init__(self) -> None:
        self._forecast = Forecast(3 * sum(p.nbytes for p in self.model.module.parameters()))

    def measure(self, batch: int) -> Iterator[Case | None]:
        """None after each turn but the last, which gives the case."""
        params = sum(parameter.numel() for parameter in self.model.module.parameters())
        case = Case(self.variant, self.convolution, batch, params)
        try:
            case = yield from self._attempt(case)
        except Exception as error:  # the user's model may raise anything in train mode
            full = isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error)
            status = "does not fit in memory" if full else f"failed: {first_line(error)}"
            case = replace(case, status=status)
        yield case  # only now, when nothing holds the trial's memory

    def _attempt(self, case: Case) -> Generator[None, None, Case]:
        # A GPU that runs out says so. Linux would kill the process instead.
        memory = available_memory() if self.device == "cpu" else math.inf
        if obstacle := self._forecast.obstacle(case.batch, self.config.max_seconds, memory):
            return replace(case, status=obstacle)
        trial = Trial(self._step(case.batch))
        if case.batch in self.config.batch_sizes:
            case = yield from trial.turns(case)
        else:
            trial.pilot()
        self._forecast.seen.append(BatchCost(case.batch, trial.step_seconds, trial.peak_bytes))
        return case

    def _step(self, batch: int) -> TrainingStep:
        assert isinstance(self.config.image_size, list)
        random = torch.Generator().manual_seed(self.config.seed)
        shape = batch, self.model.card.preprocessing.shape[0], *self.config.image_size
        images = torch.randn(shape, generator=random).to(self.device)
        labels = torch.randint(self.config.classes or 0, (batch,), generator=random)
        module = _COPIES[self.convolution](self.model.module).to(self.device)
        # In channels-last, oneDNN never returns from the backward pass of some narrow layers.
        may_hang = self.convolution == NATIVE and self.device == "cpu"
        if not may_hang and _takes_channels_last(module, images):
            images = images.contiguous(memory_format=torch.channels_last)
            module = module.to(memory_format=torch.channels_last)
        return TrainingStep(module, images, labels.to(self.device), self.config, self.clock)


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
