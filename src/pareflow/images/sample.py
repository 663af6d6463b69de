"""Demonstration data that needs no download: crops of photographs in two of our dependencies.

The credits are in docs/photographs.md.
"""

from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import numpy as np

from pareflow.errors import PareflowError
from pareflow.images.loading import Photograph, read_photograph

CROPS = 96

_FOLDERS = {"skimage": "data", "sklearn": "datasets/images"}
_PHOTOGRAPHS = {
    "calibration": (
        *("skimage:astronaut.png", "skimage:coffee.png", "sklearn:china.jpg"),
        *("skimage:hubble_deep_field.jpg", "skimage:ihc.png", "skimage:grass.png"),
    ),
    "evaluation": (
        *("skimage:chelsea.png", "skimage:rocket.jpg", "sklearn:flower.jpg"),
        *("skimage:camera.png", "skimage:coins.png", "skimage:brick.png"),
    ),
}


def sample_photographs(role: Literal["calibration", "evaluation"]) -> list[Photograph]:
    """The same 96 squares on every machine. The two roles cut from different photographs."""
    crops = []
    for shipped in _PHOTOGRAPHS[role]:
        file = _shipped_file(*shipped.split(":"))
        height, width = read_photograph(file).shape[:2]
        random = np.random.default_rng(list(shipped.encode()))
        for number in range(CROPS // len(_PHOTOGRAPHS[role])):
            side = round(min(height, width) * random.uniform(0.4, 0.95))
            top, left = (int(random.integers(length - side + 1)) for length in (height, width))
            name = f"{file.stem}-{number:02}"
            crops.append(Photograph(name, file, f"sample:{name}", (top, left, side)))
    return crops


def _shipped_file(package: str, name: str) -> Path:
    spec = find_spec(package)  # importing either would take longer than the whole step
    if spec is None or spec.origin is None:
        raise PareflowError("The sample photographs need scikit-image and scikit-learn installed.")
    return Path(spec.origin).parent / _FOLDERS[package] / name
