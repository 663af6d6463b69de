"""PaddleSlim's options, under its own names, less the combinations that do not work."""

from typing import Any, Self

from pydantic import Field, model_validator

from pareflow.errors import did_you_mean
from pareflow.sections import Points, Section

ALGORITHMS = ("avg", "abs_max", "hist", "mse", "KL")
_HIST_PERCENT = 0.9999


class PaddleConfig(Section):
    algo: str = Field("abs_max", description="`avg`, `abs_max`, `hist`, `mse` or `KL`")
    hist_percent: float | None = Field(None, description="Only with `hist`; by default 0.9999")
    round_type: str = Field("round", description="`adaround` is refused")
    is_full_quantize: bool = Field(False, description="Sums, pools and the head run in int8 too")
    bias_correction: bool = Field(False, description="`true` is refused")
    onnx_format: bool = Field(True, description="`false` stores the int8 weights as floats")
    batch_size: int = Field(8, description="Of calibration")
    batch_nums: int = Field(4, description="The most batches to calibrate on")
    max_loss: Points = Field(5, description="A model estimated to lose more points has failed")

    @model_validator(mode="after")
    def _the_options_work(self) -> Self:
        if reason := self._why_refused():
            raise ValueError(reason)
        return self

    def for_paddleslim(self) -> dict[str, Any]:
        options = self.model_dump(exclude={"max_loss"})
        return options | {"hist_percent": self.hist_percent or _HIST_PERCENT}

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
        return None
