"""From files to crops, on several cores: for a camera's files, decoding is most of a draw."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from pareflow.images.copies import PerceptualHash
from pareflow.images.loading import Photograph
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.transforms import Pixels, crop_decoded
from pareflow.machine import allowed_threads

_MOST_THREADS = 8  # each holds a whole photograph


class Cropped(NamedTuple):
    pixels: Pixels
    hashed: PerceptualHash


def cropped(photograph: Photograph, preprocessing: Preprocessing) -> Cropped:
    decoded = photograph.decode()  # whole: a smaller size would change one answer in a hundred
    pixels = crop_decoded(decoded, preprocessing)
    return Cropped(pixels, PerceptualHash.of(decoded, pixels))


@contextmanager
def cropping(
    photographs: Iterable[Photograph], preprocessing: Preprocessing
) -> Iterator[Iterator[Future[Cropped]]]:
    """In their order. It works only a few ahead, so the caller may stop early."""
    threads = min(allowed_threads(), _MOST_THREADS)

    def in_order() -> Iterator[Future[Cropped]]:
        ahead: deque[Future[Cropped]] = deque()
        for photograph in photographs:
            ahead.append(workers.submit(cropped, photograph, preprocessing))
            if len(ahead) > 2 * threads:
                yield ahead.popleft()
        yield from ahead

    # Decoding turns warnings off and on again, which threads would undo for each other.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as workers:
        yield in_order()
