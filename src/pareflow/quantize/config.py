"""The `quantize` section."""

from typing import Literal

from pydantic import Field

from pareflow.backends import INT8_BACKENDS
from pareflow.sections import Count, Points, Section, Some

Method = Literal["minmax", "percentile", "entropy", "mse"]


class CalibrationConfig(Section):
    method: Method = Field("mse", description="How ranges are chosen")
    percentile: float = Field(99.999, ge=50, le=100, description="For that method")
    tensorrt_version: Count = Field(8601, description="In the header of `calibration.cache`")


class QuantizeConfig(CalibrationConfig):
    backends: Some[Literal[INT8_BACKENDS]] | None = Field(  # type: ignore[valid-type]
        None,
        description="Those to make a graph for. By default the verb takes all, and a workspace "
        "those that it uses",
    )
    target: Literal["portable", "vnni"] = Field(
        "portable", description="`vnni` is a little finer, and wrong on x86 CPUs without VNNI"
    )
    max_loss: Points | None = Field(
        1, description="The points of top-1 that the guard allows; 100 or `null` turns it off"
    )
