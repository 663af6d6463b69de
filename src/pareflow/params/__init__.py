"""What `params.yaml` may hold."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pareflow.backends.paddle.config import PaddleConfig
from pareflow.backends.tensorrt.config import EngineConfig
from pareflow.errors import did_you_mean
from pareflow.images.config import DataConfig
from pareflow.measure.config import LatencyConfig, MeasureConfig
from pareflow.measure.training.config import TrainingConfig
from pareflow.models.config import ModelConfig
from pareflow.partition.config import PlanConfig, Tolerances
from pareflow.prune.config import PruneParams, baseline_of
from pareflow.quantize.config import QuantizeConfig
from pareflow.report.config import ANSWERS, ReportConfig
from pareflow.search.config import SearchConfig, is_searched
from pareflow.sections import Distinct, Name, Section


class _ForVariants(Section):
    variants: Distinct[str] = Field(
        description="Names from `prune.variants`; `[]` turns the step off"
    )


class QuantizeParams(QuantizeConfig, _ForVariants):
    pass


class EngineParams(EngineConfig, _ForVariants):
    @property
    def wanted(self) -> bool:
        return bool(self.variants)


class PaddleParams(PaddleConfig, _ForVariants):
    pass


class PartitionParams(Tolerances, _ForVariants):
    plans: dict[Name, PlanConfig] = Field(
        description="Names, each with a path or the keys below. Every plan splits every variant"
    )


class Params(Section):
    version: Literal[1] = Field(1, description="The version of this file's format")
    model: ModelConfig
    data: DataConfig = DataConfig()
    search: SearchConfig = SearchConfig(minutes=0)
    prune: PruneParams
    quantize: QuantizeParams
    engine: EngineParams
    paddle: PaddleParams
    partition: PartitionParams
    measure: MeasureConfig = MeasureConfig()
    latency: LatencyConfig = LatencyConfig()
    training: TrainingConfig = TrainingConfig()
    report: ReportConfig = ReportConfig()

    @model_validator(mode="after")
    def _chosen_variants_exist(self) -> Self:
        known = self.prune.variants
        for key, section in self:
            for name in getattr(section, "variants", ()):
                if name not in known:
                    hint = did_you_mean(name, known) or f" Choose from: {', '.join(known)}."
                    raise ValueError(f"{key}.variants: '{name}' is not in prune.variants.{hint}")
        return self

    @model_validator(mode="after")
    def _names_are_clear(self) -> Self:
        searches, listed = not self.search.is_off(), self.prune.variants
        for name in filter(is_searched, listed if searches else ()):
            raise ValueError(
                f"prune.variants: the search names its own models '{name}'. Rename it."
            )
        known, named = dict.fromkeys([baseline_of(listed), *listed]), self.report.shipped_variant
        if named is not None and named not in known and not (searches and is_searched(named)):
            choices = [*ANSWERS, *known]
            hint = did_you_mean(named, choices) or f" Choose from: {', '.join(choices)}."
            raise ValueError(f"report.ship: there is no model '{named}'.{hint}")
        return self
