"""What it costs to get from a file to a model's input, as `Predictor` does it."""

import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pareflow.images.crops import Crops
from pareflow.images.loading import decode_for
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.sources import photographs_of
from pareflow.images.transforms import preprocess_decoded
from pareflow.measure.stopwatch import Stopwatch

_PHOTOGRAPHS = 16


class InputTime(NamedTuple):
    """Medians for one photograph, on one thread."""

    decoding_ms: float
    preprocessing_ms: float


def time_inputs(
    evaluation: Crops, preprocessings: Iterable[Preprocessing]
) -> dict[Preprocessing, InputTime]:
    files, times = [each.file for each in photographs_of(evaluation)[:_PHOTOGRAPHS]], {}
    watch = Stopwatch(clock=time.thread_time)  # which counts neither the disk nor other work
    for preprocessing in dict.fromkeys(preprocessings):
        laps = []
        for file in files:
            watch.restart()
            image = decode_for(file, preprocessing)
            decoding = watch.lap()
            preprocess_decoded(image, preprocessing)
            laps.append((decoding, watch.lap()))
        times[preprocessing] = InputTime(*(1000 * np.median(laps, axis=0)).round(4).tolist())
    return times
