"""PaddleSlim's options, under its own names, less the combinations that do not work."""

from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from pareflow.errors import PareflowError, did_you_mean

ALGORITHMS = ("avg", "abs_max", "hist", "mse", "KL")
_HIST_PERCENT = 0.9999


@dataclass(frozen=True)
class Options:
    algo: str = "abs_max"
    hist_percent: float | None = None
    round_type: str = "round"
    is_full_quantize: bool = False
    bias_correction: bool = False
    onnx_format: bool = True
    batch_size: int = 8
    batch_nums: int = 4
    max_loss: float = 5  # points; a model that loses more has collapsed

    def __post_init__(self) -> None:
        if reason := self._why_refused():
            raise PareflowError(reason)

    @classmethod
    def of(cls, section: object) -> Self:
        """From anything that has these attributes."""
        return cls(**{field.name: getattr(section, field.name) for field in fields(cls)})

    def for_paddleslim(self) -> dict[str, Any]:
        options = asdict(self) | {"hist_percent": self.hist_percent or _HIST_PERCENT}
        del options["max_loss"]
        return options

    def _why_refused(self) -> str | None:
        choices = f"Choose from: {', '.join(ALGORITHMS)}."
        if self.algo == "min_max":
            return f"algo min_max leaves the model in float in PaddleSlim 2.6. {choices}"
        if self.algo not in ALGORITHMS:
            return f"'{self.algo}' is not an algo.{did_you_mean(self.algo, ALGORITHMS)} {choices}"
        if self.round_type == "adaround":
            return "round_type adaround gives a model at chance in PaddleSlim 2.6. Use round."
        if self.round_type != "round":
            return f"'{self.round_type}' is not a round_type. Use round."
        if self.bias_correction:
            return (
                "PaddleSlim 2.6 ignores bias_correction with onnx_format, and without it makes the "
                "model far worse. Turn it off."
            )
        if self.hist_percent is not None and self.algo != "hist":
            return (
                f"PaddleSlim ignores hist_percent with algo {self.algo}. Use hist, or no percent."
            )
        if self.hist_percent is not None and not 0.5 <= self.hist_percent <= 1:
            return f"hist_percent is a share from 0.5 to 1, such as {_HIST_PERCENT}."
        if not (1 <= self.batch_size <= 256 and 1 <= self.batch_nums * self.batch_size <= 4096):
            return "batch_size is from 1 to 256, and batch_size × batch_nums from 1 to 4,096."
        return None if 0 <= self.max_loss <= 100 else "max_loss is in points, from 0 to 100."
