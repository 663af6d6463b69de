"""Before and after a run: clearing leftover folders, and damaged files that DVC would trust."""

import logging
import sys
from pathlib import Path

from pareflow.console import console
from pareflow.errors import PareflowError, some_of
from pareflow.flow.cluster import measuring_host
from pareflow.flow.digests import Digests
from pareflow.flow.dvc_cache import close_the_record, evict_damaged_copies
from pareflow.flow.outputs import mark_unbuilt, remove_output
from pareflow.flow.pipeline import ARTIFACTS, PROBE, REPORTS, VERIFY, Pipeline
from pareflow.flow.probe import probe, write_findings
from pareflow.flow.receipts import RECEIPT, Receipt, is_damaged

logger = logging.getLogger(__name__)


def run_probe() -> None:
    """The first stage under DVC."""
    with console(PROBE):
        pipeline, digests = Pipeline.load(), Digests()
        write_findings(probe(pipeline, digests, measuring_host()), pipeline)
        clear_away(pipeline, digests)
        digests.save()


def clear_away(pipeline: Pipeline, digests: Digests) -> None:
    """Before a run. DVC would hash a removed variant's folder into later stages' deps."""
    outputs = {stage.output for stage in pipeline.stages.values()}
    for folder in {path.parent for path in ARTIFACTS.glob(f"*/*/{RECEIPT}")} - outputs:
        receipt, name = Receipt.find(folder), f"{folder.parent.name}@{folder.name}"
        if receipt and receipt.stage == name and not folder.is_symlink():  # not the user's copy
            logger.info("removing %s, which is no longer in the graph", folder)
            remove_output(folder, digests)
    _remove_damaged(pipeline, digests)
    mark_unbuilt(pipeline)


def run_verify() -> None:
    """After a run under DVC, which restores from its cache without looking at the content."""
    with console(VERIFY):
        pipeline = Pipeline.load()
        close_the_record(pipeline.stages.values())
        if damaged := _remove_damaged(pipeline, Digests()):
            raise PareflowError(
                f"DVC's cache held a damaged copy of {some_of(list(map(str, damaged)))}. It is "
                "gone now: run the pipeline again."
            )
        show_summary()


def show_summary() -> None:
    if (file := REPORTS / "summary.txt").exists():
        page = (REPORTS / "index.html").resolve()
        sys.stderr.write(f"\n{file.read_text(encoding='utf-8')}\nThe report is {page}\n")


def _remove_damaged(pipeline: Pipeline, digests: Digests) -> list[Path]:
    """DVC trusts size and mtime, but it cannot fail to notice a folder that is gone."""
    damaged = [
        stage.output for stage in pipeline.stages.values() if is_damaged(stage.output, digests)
    ]
    for folder in damaged:
        evict_damaged_copies(folder)
        remove_output(folder, digests)
    return damaged
