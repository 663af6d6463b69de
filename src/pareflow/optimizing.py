"""A search with no workspace: it keeps a folder up to date with the report on its finalists."""

import hashlib
import logging
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pareflow.delivery import TreeDelivery
from pareflow.formats import sha256_of
from pareflow.images.crops import Crops
from pareflow.measure.config import LatencyConfig
from pareflow.measure.host import describe_host
from pareflow.measure.inputs import time_inputs
from pareflow.measure.latency import time_artifacts
from pareflow.measure.predictions import Predicted
from pareflow.measure.scoring import Scorer
from pareflow.models.artifact import ORIGINAL, Artifact
from pareflow.report.config import ANSWERS, ReportConfig
from pareflow.report.folder import NAMES, write_report
from pareflow.report.results import Results
from pareflow.report.rows import rows_of
from pareflow.search.config import Goal, SearchConfig
from pareflow.search.finalists import Finalists
from pareflow.search.searcher import search

logger = logging.getLogger(__name__)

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
_LAST_TURNS = 10  # the last timing takes about this many times its seconds


@dataclass
class Optimization:
    """It does what the stages after `search` do, and scores each finalist only once."""

    original: Artifact  # the float graph, in the folder of its checkpoint
    calibration: Crops
    evaluation: Crops
    config: SearchConfig
    goal: Goal
    limits: ReportConfig
    delivery: TreeDelivery
    scratch: Path

    def __post_init__(self) -> None:
        sets = self.calibration, self.evaluation
        self._scorer = Scorer(self.original, *sets, self.goal.device, self.scratch)
        self._scored: dict[tuple[str, str, str], Predicted] = {}

    def run(self, latency: LatencyConfig, spent: float) -> Results:
        def show_the_best() -> None:
            rows = self._publish(latency.updated(seconds=self.goal.seconds)).decision.rows
            answers = (f"{name}, {rows[name].timing.title}" for name in ANSWERS)
            logger.info("%s now holds: %s", self.delivery.folder, "; ".join(answers))

        state = self.delivery.folder / ".pareflow-attempts" / self._identity()
        if state.parent.exists() and not state.exists():
            logger.info("the inputs or the goal have changed, so the search starts afresh")
        search(
            *(self.original.file.parent, self.original, self.calibration, self.config, self.goal),
            out=self.scratch / SEARCH,
            state=state,
            spent=spent,
            reserved=_LAST_TURNS * latency.seconds,
            improved=show_the_best,
        )
        results = self._publish(latency)
        for other in {*state.parent.iterdir()} - {state}:  # this one may yet get more minutes
            shutil.rmtree(other)
        return results

    def _identity(self) -> str:
        """A search resumes only with the very same inputs, though for any number of minutes."""
        folders = self.original.file.parent, self.calibration.folder
        files = [sha256_of(file) for folder in folders for file in sorted(folder.iterdir())]
        inputs = files, self.config.updated(minutes=0), self.goal, describe_host()
        return hashlib.sha256(repr(inputs).encode()).hexdigest()

    def _publish(self, latency: LatencyConfig) -> Results:
        """Until there is a model of the name that is to be shipped, the proven one stands in."""
        self.delivery.replace(self.scratch, [SEARCH])
        results = self._results(Finalists(self.delivery.folder / SEARCH), latency)
        if self.limits.shipped_variant and not any(
            self.limits.ship in r.names for r in results.rows
        ):
            results = replace(results, limits=self.limits.updated(ship="proven"))
        with TemporaryDirectory(dir=self.scratch) as draft:
            write_report(results, Path(draft), workspace=None)
            self.delivery.replace(Path(draft), NAMES)
        return results

    def _results(self, finalists: Finalists, latency: LatencyConfig) -> Results:
        described = finalists.described
        models = list({each.key: each for each in (finalists.baseline, *finalists.models)}.values())
        for model in (each for each in models if each.key not in self._scored):
            (self._scored[model.key],) = self._scorer.scored([model], described[model.variant].card)
        timings = time_artifacts(models, ORIGINAL, latency, self.goal.device)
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
            parameters={"search": self.config.model_dump(), "report": self.limits.model_dump()},
            search=finalists.record,
            input_times=time_inputs(self.evaluation, (c.preprocessing for c in cards.values())),
            home=self.delivery.folder,
            options=_OPTIONS,
        )
