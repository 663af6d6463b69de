"""Timing a few models as the user will run them."""

from collections.abc import Sequence

from pareflow.measure.config import LatencyConfig
from pareflow.measure.latency import time_artifacts
from pareflow.measure.timings import Speedup, Timing
from pareflow.models.artifact import Artifact
from pareflow.search.config import Goal


def timed(models: Sequence[Artifact], goal: Goal) -> dict[Artifact, Timing]:
    config = LatencyConfig(batch_sizes=[goal.batch], threads=goal.threads, seconds=goal.seconds)
    timings = {each.key: each for each in time_artifacts(models, "", config, goal.device).timings}
    return {model: timings[model.key] for model in models}


def speedups(models: Sequence[Artifact], anchor: Artifact, goal: Goal) -> dict[Artifact, Speedup]:
    """Over an anchor that is timed beside them, as the machine drifts between timings."""
    timings = timed(list(dict.fromkeys([anchor, *models])), goal)
    return {model: timings[model].speedup_over(timings[anchor], whole=True) for model in models}
