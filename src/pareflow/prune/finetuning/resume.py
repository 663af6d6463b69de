"""Where fine-tuning has got to, kept on disk so that an interrupted run loses nothing."""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from pareflow.formats import Stored
from pareflow.prune.record import Epoch, best_of


@dataclass
class Progress(Stored, format="finetuning"):
    step: int = 0
    epochs: list[Epoch] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # these two cover the epoch under way
    seconds: float = 0.0
    suggested_rate: float = 2e-4  # measured before training


class TrainingState:
    """Takes up what an earlier run left in `folder`. Its clock runs from `started`."""

    def __init__(
        self, module: nn.Module, optimiser: torch.optim.Optimizer, folder: Path, started: float
    ) -> None:
        self._module, self._optimiser, self._clocked = module, optimiser, started
        self._file = folder / "finetuning.safetensors"
        self.progress = Progress()
        self.best_weights: dict[str, Tensor] = {}
        if self._file.exists():
            self._restore()

    @property
    def seconds(self) -> float:
        """Of all the runs together."""
        self._clock()
        return self.progress.seconds + sum(epoch.seconds for epoch in self.progress.epochs)

    def end_epoch(self, rate: float, validation_loss: float, agreement: float) -> Epoch:
        self._clock()
        done = self.progress
        losses = fmean(done.losses) if done.losses else None, validation_loss
        done.epochs.append(epoch := Epoch(len(done.epochs), done.seconds, rate, *losses, agreement))
        done.losses, done.seconds = [], 0.0
        if best_of(done.epochs) is epoch:
            self.best_weights = _copied(self._module.state_dict())
        self.save()
        return epoch

    def save(self) -> None:
        self._clock()
        groups = {"now": self._module.state_dict(), "best": self.best_weights}
        groups |= self._optimiser.state_dict()["state"]  # by the number of each parameter
        tensors = {f"{group}/{name}": t for group in groups for name, t in groups[group].items()}
        draft = self._file.with_suffix(".draft")
        save_file(_copied(tensors), draft, {"pareflow": self.progress.dumps()})
        draft.replace(self._file)

    def _clock(self) -> None:
        before, self._clocked = self._clocked, time.perf_counter()
        self.progress.seconds += self._clocked - before

    def _restore(self) -> None:
        with safe_open(self._file, "pt") as file:
            self.progress = Progress.loads(file.metadata()["pareflow"], self._file)
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in _copied(load_file(self._file)).items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor
        self._module.load_state_dict(groups.pop("now"))
        self.best_weights = groups.pop("best")
        moments = {int(index): each for index, each in groups.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})


def _copied(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
