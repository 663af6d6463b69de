"""How far along fine-tuning is, and the learning rate there."""

import math
from dataclasses import dataclass

from pareflow.prune.config import FinetuneConfig

_TIMED_EPOCHS = 4
_WARM_UP = 0.05


@dataclass(frozen=True)
class Schedule:
    config: FinetuneConfig
    steps_per_pass: float
    setting_up: float  # seconds, which count towards the minutes

    @property
    def epochs(self) -> int:
        """Each ends in a validation. With `minutes`, they are equal shares of the time."""
        return _TIMED_EPOCHS if self.config.minutes else self.config.epochs

    def share(self, step: int, seconds: float) -> float:
        if self.config.minutes:
            return (seconds - self.setting_up) / max(
                60 * self.config.minutes - self.setting_up, 1e-9
            )
        return (step + 0.5) / (self.epochs * math.ceil(self.steps_per_pass))


def learning_rate(peak: float, share: float) -> float:
    """A linear warm-up, then a straight line down to nothing."""
    return peak * min(share / _WARM_UP, (1 - share) / (1 - _WARM_UP))
