"""Scoring models from anywhere on one folder, each through its own preprocessing."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from pareflow.arrays import Array
from pareflow.backends.registry import open_artifact
from pareflow.backends.runner import Runner
from pareflow.errors import PareflowError
from pareflow.graph.feed import Feed
from pareflow.graph.files import read_onnx
from pareflow.graph.nodes import precision_of
from pareflow.images.dataset import Mapped
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.sets import draw_evaluation
from pareflow.images.sources import cropped_again
from pareflow.images.synthetic import made_up_picture
from pareflow.images.transforms import preprocess
from pareflow.machine import allowed_threads
from pareflow.measure.scoring import predict
from pareflow.models.artifact import Artifact, checkpoint_artifact
from pareflow.models.card import DESCRIPTION, Description
from pareflow.models.metadata import card_in
from pareflow.models.recommended import is_packed, unpack
from pareflow.sections import Device
from pareflow.tasks.classification import Classification
from pareflow.tasks.quality import Quality


class Entrant(NamedTuple):
    model: Artifact
    preprocessing: Preprocessing
    class_names: Sequence[str]  # empty where they are not known
    arranged: Callable[[Array], Array] = np.asarray  # in the layout and type of its input


def entrant_at(path: Path, preprocessing_of: Callable[[Path], Preprocessing]) -> Entrant:
    """A recommended folder runs as it says, and an ONNX file in the runtime that it is for."""
    if is_packed(path.parent) and unpack(path.parent)[0].file == path:
        path = path.parent  # which says its runtime and precision
    if is_packed(path):
        model, preprocessing, names = unpack(path)
        are_indices = names == list(map(str, range(len(names))))
        return Entrant(model, preprocessing, () if are_indices else names)
    if (path / DESCRIPTION).exists():
        card = Description.load(path).card
        return Entrant(checkpoint_artifact(path), card.preprocessing, card.class_names)
    if path.is_dir():
        raise PareflowError(
            f"{path} is neither a checkpoint nor a recommended folder. Name a file."
        )
    graph = read_onnx(path)
    known, feed = card_in(graph, path), Feed.of(graph)
    runtime = "openvino" if path.name.endswith(".openvino.onnx") else "onnxruntime"
    model = Artifact(str(path), runtime, precision_of(graph.graph), path, batch=feed.batch)
    return Entrant(model, preprocessing_of(path), known.class_names if known else (), feed.arranged)


def evaluate_models(
    entrants: Sequence[Entrant], images: Path, classes: str | None, most: int, device: Device
) -> list[Quality]:
    """Each against the first."""
    task, first = Classification(), entrants[0]
    with ExitStack() as held:
        threads, folder = allowed_threads(), Path(held.enter_context(TemporaryDirectory()))
        runners = [held.enter_context(open_artifact(e.model, threads, device)) for e in entrants]
        shapes = list(map(_output_shape, entrants, runners))
        if len({*shapes}) > 1 or len(shapes[0]) != 1:
            listed = ", ".join(
                f"{e.model.file}: {[*s]}" for e, s in zip(entrants, shapes, strict=True)
            )
            raise PareflowError(
                f"Each model must give a score for each of the same classes ({listed})."
            )
        names = next(filter(None, (each.class_names for each in entrants)), ())
        labeller = task.labeller(shapes[0][0], names, classes)
        drawn = draw_evaluation(images, folder / "evaluation", first.preprocessing, most, labeller)
        predictions = []
        for each, runner in zip(entrants, runners, strict=True):
            with cropped_again(drawn, each.preprocessing, folder) as crops:
                photographs = Mapped(each.arranged, crops)  # type: ignore[arg-type]
                predictions.append(predict(runner, photographs, task, each.model.batch or 1))
    return [task.quality(each, predictions[0], drawn.labels) for each in predictions]


def _output_shape(entrant: Entrant, runner: Runner) -> tuple[int, ...]:
    picture = entrant.arranged(preprocess(made_up_picture(), entrant.preprocessing))
    return runner.run([np.stack([picture] * (entrant.model.batch or 1))])[0].shape[1:]
