"""Ctrl-C, held back until the work can stop safely, and a deadline that stops work as it does."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_AGAIN = 5  # seconds. Python drops an exception that is raised within a finalizer


@contextmanager
def deferring(*signals: signal.Signals) -> Iterator[threading.Event]:
    """Within the block they only set the event. Its end then raises `KeyboardInterrupt`."""
    interrupted = threading.Event()
    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():  # others get no signals
            for number in signals:
                usual = signal.signal(number, lambda *_: interrupted.set())
                handlers.callback(signal.signal, number, usual)
        yield interrupted
    if interrupted.is_set():
        raise KeyboardInterrupt


class TimeUp(BaseException):
    """Like `KeyboardInterrupt`, it passes through code that catches every `Exception`."""


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raises `TimeUp` in the block. Off the main thread, only if there is no time to begin with."""

    def stop(*_: object) -> None:
        raise TimeUp

    if seconds <= 0:
        raise TimeUp
    with ExitStack() as alarm:
        if threading.current_thread() is threading.main_thread():
            alarm.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, stop))
            alarm.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            signal.setitimer(signal.ITIMER_REAL, seconds, _AGAIN)
        yield
