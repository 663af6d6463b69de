"""What a run of the whole graph shows, besides each step's own lines."""

import logging
import sys

from pareflow.flow.graph import REPORTS


def quieten_snakemake() -> None:
    """It says five lines about each job, and each step says what matters about itself."""

    def matters(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO or str(record.msg).startswith("Nothing to be done")

    logging.getLogger("snakemake.logging").addFilter(matters)


def show_summary() -> None:
    if (file := REPORTS / "summary.txt").exists():
        page = (REPORTS / "index.html").resolve()
        sys.stderr.write(f"\n{file.read_text(encoding='utf-8')}\nThe report is {page}\n")
