"""What a run of the whole graph shows, besides each step's own lines."""

import logging
import sys

from pareflow.flow.pipeline import REPORTS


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


def show_summary() -> None:
    if (file := REPORTS / "summary.txt").exists():
        page = (REPORTS / "index.html").resolve()
        sys.stderr.write(f"\n{file.read_text(encoding='utf-8')}\nThe report is {page}\n")
