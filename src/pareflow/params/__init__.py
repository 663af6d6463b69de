"""What `params.yaml` may hold."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pareflow.errors import did_you_mean
from pareflow.params.conversions import EngineParams, PaddleParams, PartitionParams, QuantizeParams
from pareflow.params.inputs import DataParams, ModelParams
from pareflow.params.measuring import LatencyParams, MeasureParams, ReportParams, TrainingParams
from pareflow.prune.config import PruneParams
from pareflow.sections import Section


class Params(Section):
    version: Literal[1] = Field(1, description="The version of this file's format")
    model: ModelParams
    data: DataParams = DataParams()
    prune: PruneParams
    quantize: QuantizeParams
    engine: EngineParams
    paddle: PaddleParams
    partition: PartitionParams
    measure: MeasureParams = MeasureParams()
    latency: LatencyParams = LatencyParams()
    training: TrainingParams = TrainingParams()
    report: ReportParams = ReportParams()

    @model_validator(mode="after")
    def _chosen_variants_exist(self) -> Self:
        known = self.prune.variants
        for key, section in self:
            for name in getattr(section, "variants", ()):
                if name not in known:
                    hint = did_you_mean(name, known) or f" Choose from: {', '.join(known)}."
                    raise ValueError(f"{key}.variants: '{name}' is not in prune.variants.{hint}")
        return self
