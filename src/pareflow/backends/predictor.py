"""A folder with one model, its preprocessing and its class names, as `reports/recommended/` is."""

import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pareflow.backends.catalogue import Version
from pareflow.backends.runner import Device, Runner
from pareflow.errors import PareflowError
from pareflow.formats import Format
from pareflow.images.loading import read_photograph
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.transforms import preprocess
from pareflow.measure.host import usable_cores

_INDEX, _PREPROCESSING, _CLASSES = "recommended.json", "preprocessing.json", "classes.txt"
_FORMAT, _PREPROCESSING_FORMAT = Format("recommended", 1), Format("preprocessing", 1)


def pack(
    version: Version, preprocessing: Preprocessing, classes: Sequence[str], folder: Path
) -> None:
    folder.mkdir()
    for file in version.files:
        shutil.copyfile(file, folder / file.name)
    _FORMAT.write(folder / _INDEX, asdict(version) | {"file": packed_name(version)})
    _PREPROCESSING_FORMAT.write(folder / _PREPROCESSING, asdict(preprocessing))
    lines = "".join(f"{' '.join(name.split())}\n" for name in classes)
    (folder / _CLASSES).write_text(lines, encoding="utf-8")


def packed_name(version: Version) -> str:
    """A checkpoint is the folder itself."""
    return "." if version.runtime == "torch" else version.file.name


class Predictor:
    """Runs such a folder's model, in the runtime that it was measured in.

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
        folder = Path(folder)
        with _FORMAT.reading(folder / _INDEX) as index:
            version = Version(file=folder / index.pop("file"), **index)
        with _PREPROCESSING_FORMAT.reading(folder / _PREPROCESSING) as values:
            self.preprocessing = Preprocessing().updated(values)
        self.classes = (folder / _CLASSES).read_text(encoding="utf-8-sig").splitlines()
        threads = threads or usable_cores()
        opening = partial(version.open, threads=threads, device=device, trust=trust)
        if version.runtime == "torch":
            from pareflow.backends.torch.isolated import IsolatedTorchRunner

            self._runner: Runner = IsolatedTorchRunner(opening)
        else:
            self._runner = opening()

    def classify(self, photograph: str | os.PathLike[str]) -> str:
        """The likeliest class's name."""
        if np.isnan(scores := self.scores([photograph])).any():
            raise PareflowError(f"The model gives NaN for {photograph}.")
        return self.classes[int(scores.argmax())]

    def scores(self, photographs: Iterable[str | os.PathLike[str]]) -> NDArray[Any]:
        """Photographs × classes, from one batch."""
        images = [
            preprocess(read_photograph(Path(file)), self.preprocessing) for file in photographs
        ]
        return self._runner.run([np.stack(images)])[0]

    def close(self) -> None:
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
