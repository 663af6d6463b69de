"""PyTorch on a thread of its own, so that its settings reach neither the caller nor its workers."""

import os
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

import torch

from pareflow.arrays import Array, Arrays
from pareflow.backends.runner import Runner
from pareflow.errors import PareflowError

T = TypeVar("T")
Jobs = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]


class IsolatedTorchRunner(Runner):
    """Not an executor's thread: that stops with the main one, and a server's others go on."""

    runtime = "torch"

    def __init__(self, opening: Callable[[], Runner]) -> None:
        self._opening = partial(copy_context().run, opening)  # which holds what the user trusts
        self._start()
        self.device, self.threads = self._inner.device, self._inner.threads
        self.precision = self._inner.precision

    def run(self, inputs: Arrays) -> list[Array]:
        if self._process != os.getpid():  # a fork has none of its parent's threads
            self._start()
        return self._call(partial(self._inner.run, inputs))

    def close(self) -> None:
        self._inner.close()
        self._stop()

    def _start(self) -> None:
        self._process, self._jobs, callers = os.getpid(), Jobs(), torch.get_num_threads()
        Thread(target=_serve, args=[self._jobs], daemon=True).start()
        self._stop = weakref.finalize(self, self._jobs.put, None)
        self._inner = self._call(self._opening)
        # A thread keeps the count that holds when it first asks. Later ones get the caller's.
        self._call(torch.get_num_threads)
        torch.set_num_threads(callers)

    def _call(self, work: Callable[[], T]) -> T:
        if not self._stop.alive:
            raise PareflowError("The model is closed.")
        self._jobs.put((work, result := Future[T]()))
        return result.result()


def _serve(jobs: Jobs) -> None:
    while job := jobs.get():
        work, result = job
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)
