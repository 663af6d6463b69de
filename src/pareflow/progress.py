"""Progress as occasional log lines, which stay readable when several steps share a terminal."""

import logging
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

logger = logging.getLogger(__name__)

T = TypeVar("T")
INTERVAL = 10  # seconds


def progress(items: Collection[T], doing: str) -> Iterator[T]:
    reported = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - reported > INTERVAL:
            logger.info("%s: %d of %d", doing, done, len(items))
            reported = time.monotonic()
        yield item
