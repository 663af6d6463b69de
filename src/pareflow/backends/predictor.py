"""Running a recommended folder's model on photographs."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from pareflow.arrays import Array
from pareflow.backends.registry import find_backend
from pareflow.backends.runner import Closing
from pareflow.errors import PareflowError
from pareflow.images.loading import decode_for
from pareflow.images.transforms import preprocess_decoded
from pareflow.machine import usable_cores
from pareflow.models.recommended import unpack
from pareflow.models.trust import trusting
from pareflow.sections import Device
from pareflow.tasks.classification import NO_ANSWER, Classification


class Predictor(Closing):
    """Runs the model in a folder such as `reports/recommended`, in the runtime that measured it.

    `trust` lets a PyTorch checkpoint run the function that it names as its source.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        threads: int | None = None,
        device: Device = "auto",
        trust: bool = False,
    ) -> None:
        model, self.preprocessing, self.classes = unpack(Path(folder))
        with trusting(trust):
            backend = find_backend(model.runtime)
            self._runner = backend.serve(model, threads=threads or usable_cores(), device=device)

    def classify(self, photograph: str | os.PathLike[str]) -> str:
        """The likeliest class's name."""
        ((best, *_),) = Classification().decode([self.scores([photograph])]).tolist()
        if best == NO_ANSWER:
            raise PareflowError(f"The model gives NaN for {photograph}.")
        return str(self.classes[best])

    def scores(self, photographs: Iterable[str | os.PathLike[str]]) -> Array:
        """Photographs × classes, from one batch."""
        images = (decode_for(Path(file), self.preprocessing) for file in photographs)
        return self.run(np.stack([preprocess_decoded(each, self.preprocessing) for each in images]))

    def run(self, batch: Array) -> Array:
        """The same for a batch that is preprocessed already."""
        return self._runner.run([batch])[0]

    def close(self) -> None:
        self._runner.close()
