"""What a model predicts for each evaluation photograph. Scores are worked out from this later."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pareflow.backends.catalogue import Version
from pareflow.backends.runner import Device, Runner
from pareflow.formats import Format
from pareflow.images.crops import Crops

Ranking = NDArray[np.int64]  # photographs × the five likeliest classes, best first

NO_ANSWER = -1
_FILE = "predictions.json"
_FORMAT = Format("predictions", 1)
_BATCH = 16


def rank_classes(runner: Runner, photographs: Crops, batch_size: int = _BATCH) -> Ranking:
    rankings = []
    for batch in photographs.batches(batch_size):
        # A shorter batch would go through another of an engine's profiles, with other kernels.
        whole = np.resize(batch, (batch_size, *batch.shape[1:]))
        scores = runner.run([whole])[0][: len(batch)]
        ranking = np.argsort(-scores, axis=1, kind="stable")[:, :5].copy()  # a view keeps it all
        ranking[np.isnan(scores).any(axis=1)] = NO_ANSWER  # or class 0 would be right by luck
        rankings.append(ranking)
    return np.concatenate(rankings)


def record_predictions(
    versions: Iterable[Version],
    photographs: Crops,
    folder: Path,
    *,
    threads: int,
    device: Device = "auto",
    batch_size: int = _BATCH,
) -> None:
    entries = []
    for version in versions:
        with version.open(threads=threads, device=device) as runner:
            ranking = rank_classes(runner, photographs, batch_size).tolist()
        entries.append(asdict(version) | {"file": version.file.as_posix(), "ranking": ranking})
    _FORMAT.write(folder / _FILE, {"versions": entries}, indent=None)


def load_predictions(folder: Path) -> dict[Version, Ranking]:
    predictions = {}
    for entry in _FORMAT.read(folder / _FILE)["versions"]:
        file, ranking = Path(entry.pop("file")), np.array(entry.pop("ranking"))
        predictions[Version(file=file, **entry)] = ranking
    return predictions
