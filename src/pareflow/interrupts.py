"""Ctrl-C, held back until the work can stop safely."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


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
