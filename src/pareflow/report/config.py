"""The `report` section."""

from pydantic import Field

from pareflow.sections import Points, Section


class ReportConfig(Section):
    max_accuracy_loss: Points = Field(
        1, description="The most points of top-1 that the recommended model may lose"
    )
    min_agreement: Points = Field(
        95, description="Without labels, the least that it must agree with the original, in percent"
    )
