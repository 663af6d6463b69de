"""The `report` section."""

from pydantic import Field

from pareflow.sections import Points, Section

ANSWERS = ("proven", "estimated")


class ReportConfig(Section):
    max_accuracy_loss: Points = Field(
        1, description="The most points of top-1 that the recommended model may lose"
    )
    min_agreement: Points = Field(
        95, description="Without labels, the least that it must agree with the original, in percent"
    )
    ship: str = Field(
        "proven",
        description="`proven`: the fastest whose bound is within the limit. `estimated`: the "
        "fastest whose best estimate is. Or a model, as in `light` or `light:int8`",
    )

    @property
    def shipped_variant(self) -> str | None:
        """If `ship` names one."""
        return None if self.ship in ANSWERS else self.ship.partition(":")[0]
