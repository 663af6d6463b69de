"""Comparing versions of a model with the float one, on the same photographs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto

from pareflow.errors import PareflowError
from pareflow.graph.feed import Feed
from pareflow.graph.nodes import reads
from pareflow.graph.observing import observe
from pareflow.images.dataset import Dataset
from pareflow.models.metadata import card_in
from pareflow.tasks import TASKS
from pareflow.tasks.estimation import SampledOutput, estimate_loss, sampled, worst
from pareflow.tasks.task import LossEstimate

# After these, a small change reorders the values or changes their number.
_SELECTING = ("NonMaxSuppression", "NonZero", "Compress", "TopK", "Unique")


class Judge:
    def __init__(
        self, model: ModelProto, images: Dataset, threads: int, steady: bool = False
    ) -> None:
        self._steady = steady
        self._batch, self._images, self._threads = Feed.of(model).batch, images, threads
        self._task = TASKS[card.task] if (card := card_in(model, "the model")) else None
        # A task's outputs compare as they are, whatever the model selects on the way to them.
        names = [each.name for each in model.graph.output] if card else _comparable(model)
        runs = self._runs(model, names, images, simulated=False)
        outputs = {name: joined for name in runs if (joined := _joined(runs[name]))}
        # Whole numbers, such as the best class, count only where there is nothing finer.
        outputs = {n: x for n, x in outputs.items() if x.values.dtype.kind == "f"} or outputs
        if not outputs:
            raise PareflowError("The model has no output of a fixed shape by which to judge int8.")
        if not all(np.isfinite(output.values).all() for output in outputs.values()):
            raise PareflowError("The float model gives NaN or infinity. Check its preprocessing.")
        self._expected = {name: runs[name] for name in outputs}

    def __call__(self, candidate: ModelProto, *, simulated: bool, most: int = 0) -> LossEstimate:
        """On all of the photographs, or on the batches that hold the first `most`."""
        images = self._images.at_most(most + -most % self._batch) if most else self._images
        actual = self._runs(candidate, list(self._expected), images, simulated)
        estimate = worst(
            estimate_loss(expected, _joined(runs), self._task)
            for name, runs in actual.items()
            if (expected := _joined(self._expected[name][: len(runs)]))
        )
        return estimate._replace(loss=estimate.steady_loss) if self._steady else estimate

    def _runs(
        self, model: ModelProto, names: list[str], images: Dataset, simulated: bool
    ) -> dict[str, Sequence[SampledOutput | None]]:
        def sample(tensors: list[Any], _: object) -> list[SampledOutput | None]:
            return [sampled(values, self._batch) for values in tensors]

        runs = observe(
            model, names, images, self._threads, sample, simulated=simulated, trimmed=True
        )
        return dict(zip(names, zip(*runs, strict=True), strict=True))


def _joined(runs: Sequence[SampledOutput | None]) -> SampledOutput | None:
    """None unless it is numbers, of one shape for every photograph."""
    parts = [part for part in runs if part]
    if len(parts) < len(runs) or len({part.shape for part in parts}) > 1:
        return None
    return parts[0]._replace(values=np.concatenate([part.values for part in parts]))


def _comparable(model: ModelProto) -> list[str]:
    """The outputs; but for one that was selected, as detections are, what it was selected from."""
    computed = {name for node in model.graph.node for name in node.output}
    selected, sources = set[str](), []
    for node in model.graph.node:
        if node.op_type in _SELECTING or selected.intersection(reads(node)):
            selected.update(node.output)
            sources += [name for name in reads(node) if name in computed]
    names = [*(output.name for output in model.graph.output), *sources]
    return [name for name in dict.fromkeys(names) if name not in selected]
