"""Every use of Snakemake's private API. `pyproject.toml` allows only the versions tested."""

import logging
import shutil
import sys
from pathlib import Path
from typing import Any


class SnakemakeRun:
    """One run of Snakemake, from the `workflow` that its Snakefile is given."""

    def __init__(self, workflow: Any) -> None:
        self._workflow, self.config = workflow, workflow.config
        self.is_a_job = not workflow.is_main_process
        self.is_dry = workflow.output_settings.dryrun
        self.is_verbose = workflow.output_settings.verbose
        self.words = [word for word in sys.argv[1:] if word]  # it tells a Snakefile no targets

    def cores(self) -> int:
        """It fails under `--unlock`."""
        return int(self._workflow.cores)

    def due(self) -> set[str]:
        return {job.rule.name for job in self._workflow.dag.needrun_jobs()}

    def forced(self) -> set[str]:
        return {rule.name for rule in self._workflow.dag.forcerules} & self.due()


def forget_earlier_runs() -> None:
    """Its own locks and records outlive `kill -9`, and know nothing of DVC's runs."""
    for records in ("locks", "incomplete", "metadata"):
        shutil.rmtree(Path(".snakemake", records), ignore_errors=True)


def quieten_snakemake() -> None:
    """It says five lines about each job, and a dozen if one fails. A step speaks for itself."""

    def matters(record: logging.LogRecord) -> bool:
        if getattr(record, "event", None) == "job_error":  # which a killed step cannot say
            sys.stderr.write(f"{getattr(record, 'rule_name', 'a step')}: failed\n")
            return False
        text = str(record.msg)
        if "CalledProcessError" in text or text.startswith("Exiting because a job"):
            return False
        return record.levelno > logging.INFO or text.startswith("Nothing to be done")

    logging.getLogger("snakemake.logging").addFilter(matters)
