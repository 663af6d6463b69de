"""What a model predicts for each evaluation photograph. Scores are worked out from this later."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pareflow.formats import Format
from pareflow.images.crops import Crops
from pareflow.measure.host import usable_cores
from pareflow.runtimes.catalogue import Int8Files, ModelFiles
from pareflow.runtimes.runner import Device, Runner

Ranking = NDArray[np.int64]  # photographs × the five likeliest classes, best first

NO_ANSWER = -1
_FILE = "predictions.json"
_FORMAT = Format("predictions", 1)
_BATCH = 16


def rank_classes(runner: Runner, photographs: Crops) -> Ranking:
    rankings = []
    for batch in photographs.batches(_BATCH):
        scores = runner.run([batch])[0]
        ranking = np.argsort(-scores, axis=1, kind="stable")[:, :5]
        ranking[np.isnan(scores).any(axis=1)] = NO_ANSWER  # or class 0 would be right by luck
        rankings.append(ranking)
    return np.concatenate(rankings)


def record_predictions(
    model: ModelFiles | Int8Files,
    photographs: Crops,
    folder: Path,
    *,
    runtimes: Iterable[str],
    threads: int | None,
    device: Device,
) -> None:
    rankings = {}
    for runtime in runtimes:
        with model.open(runtime, threads=threads or usable_cores(), device=device) as runner:
            rankings[runtime] = rank_classes(runner, photographs).tolist()
    _FORMAT.write(folder / _FILE, {"rankings": rankings}, indent=None)


def load_predictions(folder: Path) -> dict[str, Ranking]:
    """By runtime."""
    rankings = _FORMAT.read(folder / _FILE)["rankings"]
    return {runtime: np.array(ranking) for runtime, ranking in rankings.items()}
