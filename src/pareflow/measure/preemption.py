"""Noticing that other work took a core, from the time that Linux keeps each thread waiting."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pareflow.backends.runner import Closing

TOLERATED_WAIT = 0.05  # of the time measured


def thread_statistics(process: int) -> dict[Path, bytes]:
    """The scheduler's file for each thread, and its content, which changes as the thread runs."""
    found = {}
    for file in Path(f"/proc/{process}/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has ended
            found[file] = file.read_bytes()
    return found


class RunQueue(Closing):
    """Watches some threads, by their files of statistics."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._waited: dict[int, int] = {}  # nanoseconds, by descriptor
        for file in files:
            with suppress(OSError):
                self._waited[os.open(file, os.O_RDONLY)] = 0
        self.waited()

    def waited(self) -> float:
        """The longest that any was ready and had no core, in seconds, since the last call."""
        longest = 0
        for descriptor, before in self._waited.items():
            with suppress(OSError):
                now = self._waited[descriptor] = int(os.pread(descriptor, 96, 0).split()[1])
                longest = max(longest, now - before)
        return longest / 1e9

    def close(self) -> None:
        while self._waited:
            os.close(self._waited.popitem()[0])
