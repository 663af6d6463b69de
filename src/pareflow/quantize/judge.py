"""Comparing versions of a model with the float one, on the same photographs."""

import numpy as np
from onnx import ModelProto

from pareflow.errors import PareflowError
from pareflow.graph.feed import Feed, tensors_of
from pareflow.graph.nodes import reads
from pareflow.images.dataset import Dataset
from pareflow.models.metadata import card_in
from pareflow.tasks import TASKS
from pareflow.tasks.estimation import SampledOutput, estimate_loss, sampled, worst
from pareflow.tasks.task import LossEstimate

# After these, a small change reorders the values or changes their number.
_SELECTING = ("NonMaxSuppression", "NonZero", "Compress", "TopK", "Unique")


class Judge:
    def __init__(self, model: ModelProto, images: Dataset, threads: int) -> None:
        self._feed, self._images, self._threads = Feed.of(model), images, threads
        self._task = TASKS[card.task] if (card := card_in(model, "the model")) else None
        outputs = self._outputs(model, _comparable(model), simulated=False)
        # Whole numbers, such as the best class, count only where there is nothing finer.
        self._expected = {n: x for n, x in outputs.items() if x.values.dtype.kind == "f"} or outputs
        if not self._expected:
            raise PareflowError("The model has no output of a fixed shape by which to judge int8.")
        if not all(np.isfinite(output.values).all() for output in self._expected.values()):
            raise PareflowError("The float model gives NaN or infinity. Check its preprocessing.")

    def __call__(self, candidate: ModelProto, *, simulated: bool) -> LossEstimate:
        actual = self._outputs(candidate, list(self._expected), simulated)
        return worst(
            estimate_loss(output, actual.get(name), self._task)
            for name, output in self._expected.items()
        )

    def _outputs(
        self, model: ModelProto, names: list[str], simulated: bool
    ) -> dict[str, SampledOutput]:
        """Those that are numbers, of one shape for every photograph."""
        batches = tensors_of(
            model, names, self._images, self._threads, simulated=simulated, trimmed=True
        )
        outputs = {}
        columns = zip(
            *([sampled(x, self._feed.batch) for x in batch] for batch in batches), strict=True
        )
        for name, column in zip(names, columns, strict=True):
            if all(column) and len({part.shape for part in column}) == 1:
                values = np.concatenate([part.values for part in column])
                outputs[name] = column[0]._replace(values=values)
        return outputs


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
