"""A stopwatch with named laps."""

import statistics
import time
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self


class Lap(NamedTuple):
    name: str
    seconds: float


class Stopwatch:
    """Measures seconds. `print` it for a table of its laps.

    `synchronize`, such as `torch.cuda.synchronize`, is called before each reading, so that work
    queued on a device is counted where it belongs.
    """

    def __init__(
        self,
        synchronize: Callable[[], object] | None = None,
        *,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.laps: list[Lap] = []
        self._synchronize, self._clock = synchronize, clock
        self._started: float | None = None
        self._banked = 0.0  # from before the last stop
        self._lapped = 0.0

    @property
    def running(self) -> bool:
        return self._started is not None

    @property
    def elapsed(self) -> float:
        """The time spent running since the last restart."""
        return self._banked + (0 if self._started is None else self._read() - self._started)

    def start(self) -> Self:
        """Start, or resume after `stop`."""
        if self.running:
            raise RuntimeError("The stopwatch is already running. Use restart() to begin again.")
        self._started = self._read()
        return self

    def stop(self) -> float:
        """Pause, and return the elapsed time."""
        self._banked, self._started = self._elapsed_while_running(), None
        return self._banked

    def restart(self) -> Self:
        """Forget the time and the laps, and start."""
        self.laps, self._started, self._banked, self._lapped = [], None, 0.0, 0.0
        return self.start()

    def lap(self, name: str | None = None) -> float:
        """Record and return the time since the previous lap, or since the start."""
        now = self._elapsed_while_running()
        seconds, self._lapped = now - self._lapped, now
        self.laps.append(Lap(name or f"lap {len(self.laps) + 1}", seconds))
        return seconds

    @cached_property
    def overhead(self) -> float:
        """What this stopwatch reads around no work at all. It is reported, not subtracted."""
        twin = Stopwatch(self._synchronize, clock=self._clock)
        return statistics.median(twin.restart().stop() for _ in range(201))

    def table(self) -> str:
        total = self.elapsed
        rows = [*self.laps, Lap("total", total)]
        width = max(len(row.name) for row in rows)
        lines = [
            f"{name:<{width}}  {seconds * 1e3:12.3f} ms  {seconds / total if total else 0:6.1%}"
            for name, seconds in rows
        ]
        return "\n".join([*lines, f"(overhead per reading: {self.overhead * 1e6:.2f} µs)"])

    __str__ = table

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        if self.running:
            self.stop()

    def _read(self) -> float:
        if self._synchronize:
            self._synchronize()
        return self._clock()

    def _elapsed_while_running(self) -> float:
        if self._started is None:
            raise RuntimeError("The stopwatch is not running. Call start() first.")
        return self.elapsed
