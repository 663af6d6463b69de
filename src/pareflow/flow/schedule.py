"""The Snakefile's helper. Receipts decide what is stale; Snakemake only schedules it.

Each rule's output is an empty stamp, which exists when its stage is fresh. If the receipt were
the output, Snakemake would judge by file times, which say nothing once DVC has restored a folder.
"""

import atexit
import logging
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pareflow.console import console
from pareflow.flow.cluster import Cluster
from pareflow.flow.digests import Digests
from pareflow.flow.dvc_cache import commit_fresh_stages, restore_built_stages
from pareflow.flow.graph import REPORTS, STATE, Graph, Stage
from pareflow.flow.probe import probe
from pareflow.flow.receipts import RECEIPT, stale_stages
from pareflow.flow.terminal import quieten_snakemake, show_summary
from pareflow.flow.upkeep import clear_away
from pareflow.host import describe_host
from pareflow.locks import lock

logger = logging.getLogger(__name__)

_STAMPS = STATE / "fresh"
_UNRECORDED = STATE / "unrecorded"  # exists from the start of a run until DVC has its results


class Schedule:
    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._held = ExitStack()
        self.reasons: dict[str, str] = {}
        # Steps say `python`, which must be this one even if its environment is not activated.
        os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        with console("pareflow"):
            self.graph = Graph.load()
            self._cluster: Cluster | None = None
            if workflow.is_main_process:
                other = "the other Snakemake run in this workspace"
                self._held.enter_context(lock(STATE / "snakemake.lock", holder=other, wait=False))
                # These outlive `kill -9` and know nothing of DVC's runs. Our lock replaces them.
                for records in ("locks", "incomplete", "metadata"):
                    shutil.rmtree(Path(".snakemake", records), ignore_errors=True)
                self._choose_where_to_run()
                self._stamp_fresh_stages()
                # Snakemake calls no hook when it has nothing to do.
                if not self.reasons and (_UNRECORDED.exists() or not Path("dvc.lock").exists()):
                    self._record()
                if not self.reasons and not workflow.output_settings.dryrun:
                    atexit.register(show_summary)
            elif "slurm" in workflow.config:  # in a job, where the plugin reads its CPUs again
                self._cluster = Cluster.find(workflow.config["slurm"] or {}, ask=False)

    def stamp(self, stage: Stage) -> str:
        return str(_STAMPS / stage.name)

    def inputs(self, stage: Stage) -> list[str]:
        return [self.stamp(other) for other in self.graph.upstream(stage)]

    def threads(self, stage: Stage) -> Callable[[object], int] | int:
        # A function, as `workflow.cores` fails under `--unlock`.
        return (lambda wildcards: int(self._workflow.cores)) if stage.all_cores else 1

    def resources(self, stage: Stage) -> dict[str, Any]:
        return self._cluster.resources(stage, self._workflow.cores) if self._cluster else {}

    def targets(self) -> dict[str, list[str]]:
        """The stamps behind `reports/`, and behind any other output named on the command line."""
        stages = self.graph.stages
        # Snakemake would take any existing file with no rule as up to date. It tells a Snakefile
        # nothing of the targets, hence argv.
        paths = [word for word in sys.argv[1:] if word and word not in stages]
        stamps = {
            path: [self.stamp(s) for s in stages.values() if s.feeds(Path(os.path.relpath(path)))]
            for path in ["reports/", *paths]
        }
        return {path: behind for path, behind in stamps.items() if behind}

    def start(self) -> None:
        with console("pareflow"):
            _UNRECORDED.touch()
            clear_away(self.graph, Digests())
            due = {job.rule.name for job in self._workflow.dag.needrun_jobs()}
            forced = {rule.name for rule in self._workflow.dag.forcerules} & due
            for name in forced & self.graph.stages.keys():
                (self.graph.stages[name].output / RECEIPT).unlink(missing_ok=True)
            logger.info("%d step(s) to bring up to date", len(due & self.graph.stages.keys()))
            restore_built_stages(self.graph, due - forced)

    def finish(self) -> None:
        with console("pareflow"):
            if REPORTS in self._record():
                atexit.register(show_summary)  # after Snakemake's own last words

    def _record(self) -> list[Path]:
        """Returns the outputs that are fresh."""
        graph = Graph.load()  # again: DVC records the parameters as they are now
        fresh = commit_fresh_stages(graph)
        _UNRECORDED.unlink(missing_ok=True)
        return fresh

    def _choose_where_to_run(self) -> None:
        workflow = self._workflow
        if "slurm" in workflow.config:
            self._cluster = Cluster.find(
                workflow.config["slurm"] or {}, ask=not workflow.output_settings.dryrun
            )
        elif not (workflow.output_settings.dryrun or workflow.output_settings.verbose):
            quieten_snakemake()

    def _stamp_fresh_stages(self) -> None:
        digests = Digests()
        probe(self.graph, digests, self._cluster.node.host if self._cluster else describe_host())
        self.reasons = stale_stages(self.graph, digests)
        digests.save()
        shutil.rmtree(_STAMPS, ignore_errors=True)
        _STAMPS.mkdir(parents=True)
        for stage in self.graph.in_order():
            if stage.name not in self.reasons:
                Path(self.stamp(stage)).touch()
