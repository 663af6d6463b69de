"""Whether int8 pays on this host, and if not, why. Only the verb asks: the step is portable."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from pareflow.arrays import Arrays
from pareflow.backends import BACKENDS
from pareflow.backends.registry import find_backend, open_artifact
from pareflow.errors import PareflowError
from pareflow.machine import allowed_threads
from pareflow.measure.config import LatencyConfig
from pareflow.measure.latency import time_artifacts
from pareflow.models.artifact import Artifact

logger = logging.getLogger(__name__)

_SECONDS = 0.5
_MOST_NAMED = 3


def report_speed(model: Artifact, quantized: Iterable[Artifact], inputs: Arrays) -> None:
    """Times each graph beside the float `model`, in its own backend, on the CPU."""
    for graph in quantized:
        try:
            if BACKENDS[graph.runtime].floats:  # the others need an engine built first
                _compare(model, graph, inputs)
        except PareflowError as error:
            logger.info("%s is not timed: %s", graph.file.name, error)


def _compare(model: Artifact, graph: Artifact, inputs: Arrays) -> None:
    backend = find_backend(graph.runtime)
    # A backend tries each precision at batch 1, unless the model's own shape rules that out.
    shape = inputs[0].shape[1:] if len(inputs[0]) == 1 else ()
    floats, integers = (backend.build(replace(each, shape=shape), "cpu") for each in (model, graph))
    if absent := [each for each in floats + integers if not each.exists]:
        raise PareflowError(absent[0].reason)
    config = LatencyConfig(
        batch_sizes=[1], seconds=_SECONDS, threads=(threads := allowed_threads())
    )
    timings = time_artifacts(floats + integers, "", config, "cpu", lambda *_: inputs).timings
    timed = dict(zip(floats + integers, timings, strict=True))
    before, after = (
        min(rows, key=lambda row: timed[row].whole_median) for rows in (floats, integers)
    )
    gain = timed[after].speedup_over(timed[before])
    figure = (
        f"{gain} the speed of the float model "
        f"({before.precision}) in {BACKENDS[graph.runtime].title}, at batch {timed[after].batch} "
        f"on {threads} thread(s)"
    )
    if gain.value >= 1:
        logger.info("%s runs at %s", graph.file.name, figure)
    else:
        blamed = _slower_operators(before, after, inputs, threads)
        listed = ", ".join(f"{name} (+{extra:.2g} ms)" for name, extra in blamed[:_MOST_NAMED])
        logger.warning(
            "%s %s slower on this host: it runs at %s. The operators that add the most time: %s",
            graph.file.name,
            "is" if gain.high < 1 else "may be",
            figure,
            listed or "none stands out",
        )


def _slower_operators(
    before: Artifact, after: Artifact, inputs: Arrays, threads: int
) -> list[tuple[str, float]]:
    """Those that take longer in `after`, with the extra milliseconds, the worst first."""
    extra = defaultdict[str, float](float)
    for model, sign in ((before, -1), (after, 1)):
        with open_artifact(model, threads, "cpu") as runner:
            for node in runner.profile(inputs):
                extra[node.operator] += sign * node.ms
    return sorted((each for each in extra.items() if each[1] > 0), key=lambda each: -each[1])
