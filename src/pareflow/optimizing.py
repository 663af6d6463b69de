"""A search with no workspace: it keeps a folder up to date with the report on its finalists."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from pareflow.delivery import TreeDelivery
from pareflow.images.crops import Crops
from pareflow.measure.config import LatencyConfig
from pareflow.measure.inputs import time_inputs
from pareflow.measure.latency import time_artifacts
from pareflow.measure.predictions import Predicted
from pareflow.measure.scoring import Scorer
from pareflow.models.artifact import ORIGINAL
from pareflow.report.config import ReportConfig
from pareflow.report.folder import NAMES, write_report
from pareflow.report.results import Results
from pareflow.report.rows import rows_of
from pareflow.search.config import Goal
from pareflow.search.finalists import Finalists

SEARCH = "search"  # the folder with the finalists
DELIVERED = (SEARCH, *NAMES)
_OPTIONS = {
    "report.max_accuracy_loss": "--max-loss",
    "report.min_agreement": "--min-agreement",
    "report.ship": "--ship",
    "data.classes": "--classes",
    "data.evaluation": "--evaluation",
    "data.evaluation_images": "--max-evaluation-images",
    "latency.seconds": "--seconds",
    "model.preprocessing": "--preprocessing",
    "model.weights": "--weights",
}


@dataclass(frozen=True)
class Reporter:
    """It does what the stages after `search` do, and scores each finalist only once."""

    delivery: TreeDelivery
    scratch: Path  # the search writes into a folder of this one
    calibration: Crops
    evaluation: Crops
    scorer: Scorer
    goal: Goal
    limits: ReportConfig
    parameters: Mapping[str, Mapping[str, Any]]
    _scored: dict[tuple[str, str, str], Predicted] = field(default_factory=dict)

    def publish(self, seconds: float) -> Results:
        """Until there is a model of the name that is to be shipped, the proven one stands in."""
        self.delivery.replace(self.scratch, [SEARCH])
        results = self._results(Finalists(self.delivery.folder / SEARCH), seconds)
        if self.limits.shipped_variant and not any(
            self.limits.ship in r.names for r in results.rows
        ):
            results = replace(results, limits=self.limits.updated(ship="proven"))
        with TemporaryDirectory(dir=self.scratch) as draft:
            write_report(results, Path(draft), workspace=None)
            self.delivery.replace(Path(draft), NAMES)
        return results

    def _results(self, finalists: Finalists, seconds: float) -> Results:
        described, goal = finalists.described, self.goal
        models = list({each.key: each for each in (finalists.original, *finalists.models)}.values())
        for model in (each for each in models if each.key not in self._scored):
            (self._scored[model.key],) = self.scorer.scored([model], described[model.variant].card)
        config = LatencyConfig(batch_sizes=[goal.batch], threads=goal.threads, seconds=seconds)
        timings = time_artifacts(models, ORIGINAL, config, goal.device)
        original = np.array(self._scored[models[0].key].ranking)
        cards = {name: each.card for name, each in described.items()}
        return Results(
            card=cards[ORIGINAL],
            calibration=self.calibration,
            evaluation=self.evaluation,
            timings=timings,
            original=original,
            rows=rows_of(
                timings, self._scored.values(), described, original, self.evaluation.labels
            ),
            limits=self.limits,
            cards=cards,
            records=finalists.prunings,
            quantizations=finalists.quantizations,
            parameters=self.parameters,
            search=finalists.record,
            input_times=time_inputs(self.evaluation, (c.preprocessing for c in cards.values())),
            home=self.delivery.folder,
            options=_OPTIONS,
        )
