"""The Snakefile's helper. Receipts decide what is stale; Snakemake only schedules it.

Each rule's output is an empty stamp, which exists when its stage is fresh. If the receipt were
the output, Snakemake would judge by file times, which say nothing once DVC has restored a folder.
"""

import atexit
import logging
import os
import shutil
import sys
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pareflow.console import console
from pareflow.flow.cluster import Cluster, measuring_host
from pareflow.flow.digests import Digests
from pareflow.flow.dvc_cache import commit_stages, is_recorded, restore_built_stages
from pareflow.flow.outputs import remove_output
from pareflow.flow.pipeline import REPORTS, STATE, Pipeline, Stage
from pareflow.flow.probe import probe, write_findings
from pareflow.flow.receipts import stale_stages
from pareflow.flow.snakemake_internals import SnakemakeRun, forget_earlier_runs, quieten_snakemake
from pareflow.flow.upkeep import clear_away, show_summary
from pareflow.locks import lock

logger = logging.getLogger(__name__)


class Schedule:
    def __init__(self, workflow: Any) -> None:
        self._run = SnakemakeRun(workflow)
        self._held = ExitStack()
        self._stamps = STATE / "fresh"
        self.reasons: dict[str, str] = {}
        # Steps say `python`, which must be this one even if its environment is not activated.
        os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        with console("pareflow"):
            self.pipeline = Pipeline.load()
            self._cluster: Cluster | None = None
            if self._run.is_a_job:  # where the plugin reads its CPUs again
                self._find_cluster(ask=False)
            elif self._run.is_dry:
                self._prepare_dry_run()
            else:
                self._prepare_run()

    def stamp(self, stage: Stage) -> str:
        return str(self._stamps / stage.name)

    def inputs(self, stage: Stage) -> list[str]:
        return [self.stamp(other) for other in self.pipeline.upstream(stage)]

    def threads(self, stage: Stage) -> Callable[[object], int] | int:
        return (lambda wildcards: self._run.cores()) if stage.all_cores else 1

    def resources(self, stage: Stage) -> dict[str, Any]:
        return self._cluster.resources(stage, self._run.cores()) if self._cluster else {}

    def targets(self) -> dict[str, list[str]]:
        """The stamps behind `reports/`, and behind any other output named on the command line."""
        stages = self.pipeline.stages
        # Snakemake would take any existing file with no rule as up to date.
        paths = [word for word in self._run.words if word not in stages]
        stamps = {
            path: [self.stamp(s) for s in stages.values() if s.feeds(Path(os.path.relpath(path)))]
            for path in ["reports/", *paths]
        }
        return {path: behind for path, behind in stamps.items() if behind}

    def start(self) -> None:
        with console("pareflow"):
            clear_away(self.pipeline, digests := Digests())
            due, forced = self._run.due(), self._run.forced()
            for name in forced & self.pipeline.stages.keys():
                remove_output(self.pipeline.stages[name].output, digests)
            logger.info("%d step(s) to bring up to date", len(due & self.pipeline.stages.keys()))
            restore_built_stages(self.pipeline, due - forced)

    def finish(self) -> None:
        with console("pareflow"):
            pipeline = Pipeline.load()  # again: DVC records the parameters as they are now
            commit_stages(fresh := _fresh(pipeline, stale_stages(pipeline, Digests())))
            if any(stage.output == REPORTS for stage in fresh):
                atexit.register(show_summary)  # after Snakemake's own last words

    def _prepare_dry_run(self) -> None:
        """It writes nothing in the workspace, and so takes no lock."""
        self._stamps = Path(self._held.enter_context(TemporaryDirectory(prefix="pareflow-")))
        atexit.register(self._held.close)
        self._find_cluster(ask=False)
        digests = Digests()
        digests.assume(self._probe(digests))
        self._stamp_fresh_stages(digests)

    def _prepare_run(self) -> None:
        other = "the other Snakemake run in this workspace"
        self._held.enter_context(lock(STATE / "snakemake.lock", holder=other, wait=False))
        forget_earlier_runs()  # our lock replaces its own
        self._find_cluster(ask=True)
        if not (self._cluster or self._run.is_verbose):
            quieten_snakemake()
        digests = Digests()
        write_findings(self._probe(digests), self.pipeline)
        self._stamp_fresh_stages(digests)
        digests.save()
        # Now, since Snakemake calls no hook when it has nothing to do.
        if not is_recorded(fresh := _fresh(self.pipeline, self.reasons)):
            commit_stages(fresh)
        if not self.reasons:
            atexit.register(show_summary)

    def _find_cluster(self, *, ask: bool) -> None:
        if "slurm" in self._run.config:
            self._cluster = Cluster.find(self._run.config["slurm"] or {}, ask=ask)

    def _probe(self, digests: Digests) -> dict[Path, str]:
        host = self._cluster.node.host if self._cluster else measuring_host()
        return probe(self.pipeline, digests, host)

    def _stamp_fresh_stages(self, digests: Digests) -> None:
        self.reasons = stale_stages(self.pipeline, digests)
        shutil.rmtree(self._stamps, ignore_errors=True)
        self._stamps.mkdir(parents=True)
        for stage in _fresh(self.pipeline, self.reasons):
            Path(self.stamp(stage)).touch()


def _fresh(pipeline: Pipeline, stale: Collection[str]) -> list[Stage]:
    return [stage for stage in pipeline.in_order() if stage.name not in stale]
