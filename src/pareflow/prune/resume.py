"""Where fine-tuning has got to, kept on disk so that an interrupted run loses nothing."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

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


class TrainingState:
    """Takes up what an earlier run left in `folder`."""

    def __init__(self, module: nn.Module, optimiser: torch.optim.Optimizer, folder: Path) -> None:
        self._module, self._optimiser = module, optimiser
        self._file = folder / "finetuning.safetensors"
        self.progress = Progress()
        self.best_weights: dict[str, Tensor] = {}
        if self._file.exists():
            self._restore()

    def end_epoch(self, epoch: Epoch) -> None:
        self.progress.epochs.append(epoch)
        self.progress.losses, self.progress.seconds = [], 0.0
        if best_of(self.progress.epochs) is epoch:
            self.best_weights = _copied(self._module.state_dict())
        self.save()

    def save(self) -> None:
        groups = {"now": self._module.state_dict(), "best": self.best_weights}
        groups |= self._optimiser.state_dict()["state"]  # by the number of each parameter
        tensors = {f"{group}/{name}": t for group in groups for name, t in groups[group].items()}
        draft = self._file.with_suffix(".draft")
        save_file(_copied(tensors), draft, {"pareflow": self.progress.dumps()})
        draft.replace(self._file)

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
