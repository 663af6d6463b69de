"""Progress as occasional log lines, which stay readable when several steps share a terminal."""

import logging
import time
from collections.abc import Iterator
from typing import Protocol, TypeVar

logger = logging.getLogger(__name__)

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
INTERVAL = 10  # seconds


class _Counted(Protocol[T_co]):
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[T_co]: ...


def progress(items: _Counted[T], doing: str) -> Iterator[T]:
    reported = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - reported > INTERVAL:
            logger.info("%s: %d of %d", doing, done, len(items))
            reported = time.monotonic()
        yield item
