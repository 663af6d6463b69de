"""Before and after a run: clearing leftover folders, and damaged files that DVC would trust."""

import logging
import shutil
from pathlib import Path

from pareflow.console import console
from pareflow.errors import PareflowError, some_of
from pareflow.flow.digests import Digests
from pareflow.flow.dvc_cache import evict_damaged_copies
from pareflow.flow.graph import ARTIFACTS, PROBE, VERIFY, Graph
from pareflow.flow.probe import probe
from pareflow.flow.receipts import RECEIPT, Receipt, is_damaged
from pareflow.flow.terminal import show_summary
from pareflow.host import describe_host

logger = logging.getLogger(__name__)


def run_probe() -> None:
    """The first stage under DVC."""
    with console(PROBE):
        graph, digests = Graph.load(), Digests()
        probe(graph, digests, describe_host())
        clear_away(graph, digests)
        digests.save()


def clear_away(graph: Graph, digests: Digests) -> None:
    """Before a run. DVC would hash a removed variant's folder into later stages' deps."""
    outputs = {stage.output for stage in graph.stages.values()}
    for folder in [path.parent for path in ARTIFACTS.glob(f"*/*/{RECEIPT}")]:
        if folder not in outputs and Receipt.read(folder):
            logger.info("removing %s, which is no longer in the graph", folder)
            shutil.rmtree(folder)
    for folder in _void_damaged(graph, digests):
        logger.warning("%s is damaged and will be replaced", folder)


def run_verify() -> None:
    """After a run under DVC, which restores from its cache without looking at the content."""
    with console(VERIFY):
        if damaged := _void_damaged(Graph.load(), Digests()):
            raise PareflowError(
                f"DVC's cache held a damaged copy of {some_of(list(map(str, damaged)))}. It is "
                "gone now: run the pipeline again."
            )
        show_summary()


def _void_damaged(graph: Graph, digests: Digests) -> list[Path]:
    """DVC trusts size and mtime, so take away the receipt, which it cannot fail to notice."""
    damaged = [stage.output for stage in graph.stages.values() if is_damaged(stage.output, digests)]
    for folder in damaged:
        evict_damaged_copies(folder)
        (folder / RECEIPT).unlink()
    return damaged
