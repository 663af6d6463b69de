"""Where fine-tuning has got to, kept on disk so that an interrupted run loses nothing."""

import signal
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from pareflow.formats import Stored
from pareflow.prune.record import Epoch, PruningRecord


@dataclass(frozen=True)
class _Counters(Stored, format="finetuning"):
    step: int
    epochs: list[Epoch]
    losses: list[float]
    seconds: float


class TrainingState:
    def __init__(self, module: nn.Module, optimiser: torch.optim.Optimizer, folder: Path) -> None:
        self._module, self._optimiser = module, optimiser
        self._file = folder / "finetuning.safetensors"
        self.step = 0
        self.epochs: list[Epoch] = []
        self.best_weights: dict[str, Tensor] = {}
        self.losses: list[float] = []  # these two cover the epoch under way
        self.seconds = 0.0

    @property
    def best_epoch(self) -> int:
        return PruningRecord([], self.epochs).best_epoch.epoch

    def end_step(self, loss: float, seconds: float) -> None:
        self.step += 1
        self.losses.append(loss)
        self.seconds += seconds

    def end_epoch(self, epoch: Epoch) -> None:
        self.epochs.append(epoch)
        self.losses, self.seconds = [], 0.0
        if self.best_epoch == epoch.epoch:
            self.best_weights = _copied(self._module.state_dict())
        self.save()

    def save(self) -> None:
        groups = {"now": self._module.state_dict(), "best": self.best_weights}
        groups |= {
            str(index): moments for index, moments in self._optimiser.state_dict()["state"].items()
        }
        tensors = {
            f"{group}/{name}": t for group, each in groups.items() for name, t in each.items()
        }
        counters = _Counters(self.step, self.epochs, self.losses, self.seconds)
        draft = self._file.with_suffix(".draft")
        save_file(_copied(tensors), draft, {"pareflow": counters.dumps()})
        draft.replace(self._file)

    def restore(self) -> bool:
        """Whether there was anything to resume from."""
        if not self._file.exists():
            return False
        with safe_open(self._file, "pt") as file:
            counters = _Counters.loads(file.metadata()["pareflow"], self._file)
        self.step, self.epochs, self.losses, self.seconds = vars(counters).values()
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in _copied(load_file(self._file)).items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor
        self._module.load_state_dict(groups.pop("now"))
        self.best_weights = groups.pop("best")
        moments = {int(index): each for index, each in groups.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        return True


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM set the event, so that the caller can stop where it is safe to."""
    event = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()  # others get no signals
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {number: signal.signal(number, lambda *_: event.set()) for number in numbers}
    try:
        yield event
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _copied(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
