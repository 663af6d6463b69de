"""`InferenceTRT`: running an engine, on the host that it was built for and on no other."""

import os
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from pareflow.arrays import Arrays
from pareflow.backends.runner import Runner
from pareflow.backends.tensorrt.cuda.device import Context, index_of
from pareflow.backends.tensorrt.cuda.driver import Gpu, find_gpu
from pareflow.backends.tensorrt.cuda.job import Operands
from pareflow.backends.tensorrt.execution import Execution
from pareflow.backends.tensorrt.flavour import choose_flavour, installed_flavours
from pareflow.backends.tensorrt.record import EngineRecord, Fingerprint, engines_in
from pareflow.errors import PareflowError, some_of


class InferenceTRT(Runner):
    """Loads at once. `device` is an index or a `pycuda.driver.Device`.

    `engine_path` is an engine with its record beside it, or a folder that `pareflow engine` wrote
    with one engine for this host. Calls from several threads take turns.
    """

    runtime, device, threads = "tensorrt", "cuda", 1

    def __init__(self, engine_path: str | os.PathLike[str], device: Any = 0) -> None:
        self.engine_path, self._index = Path(engine_path), index_of(device)
        self._loaded: tuple[Context, Execution] | None = None
        self._turn = threading.RLock()
        self.load_engine()

    def load_engine(self) -> Self:
        """Load again, after `close` or a rebuild. Does nothing if that engine is loaded."""
        gpu = find_gpu(self._index)
        file = _engine_for(gpu, self.engine_path)
        record, plan = EngineRecord.load(file), file.read_bytes()
        here = _fingerprint(gpu, record)
        record.require_fit(file, plan, here)
        record.warn_if_unchecked(file)
        context = Context.of_gpu(self._index)
        with self._turn:
            if self._loaded and record == self.record:
                return self
            self.close()
            flavour = choose_flavour(here.flavour)
            try:
                with context:
                    self._loaded = context, Execution(plan, record.signature, flavour)
            except PareflowError as error:
                problem = f"cannot be used. {str(error).rstrip('.')}"
                raise record.refusal(file, problem, here) from error
            # Also at exit, while the context still lives, if nobody has closed it.
            self._release = weakref.finalize(self, _release, *self._loaded)
            self.record: EngineRecord = record
            self.precision = record.precision
        return self

    def predict(self, array: Any) -> NDArray[Any] | list[NDArray[Any]]:
        """A batch of any size, in NumPy or on the GPU.

        Several inputs are a list or a dictionary, and several outputs a list.
        """
        outputs = self.run(self.record.signature.arranged(array))
        return outputs[0] if len(outputs) == 1 else outputs

    def run(self, inputs: Operands) -> list[NDArray[Any]]:
        signature = self.record.signature
        batch = signature.batch_of(inputs)
        if not signature.profiles[0].low <= batch <= signature.profiles[-1].high:
            return signature.in_pieces(inputs, batch, self._run_whole)
        return self._run_whole(inputs, batch)

    def prepare(self, inputs: Arrays) -> Callable[[], object]:
        batch = self.record.signature.batch_of(inputs)
        profile = self._profile(batch)
        self._run_whole(inputs, batch)  # leaves the inputs on the GPU

        def call() -> None:
            with self._turn:
                context, execution = self._open()
                with context:
                    execution.job(profile, batch).compute()

        return call

    def close(self) -> None:
        """Release the engine, its buffers, graphs and streams. Closing twice is harmless."""
        with self._turn:
            if self._loaded:
                self._loaded = None
                self._release()

    def _run_whole(self, inputs: Operands, batch: int) -> list[NDArray[Any]]:
        with self._turn:
            context, execution = self._open()
            with context:
                return execution.job(self._profile(batch), batch).run(inputs)

    def _profile(self, batch: int) -> int:
        if (profile := self.record.signature.profile_for(batch)) is None:
            raise PareflowError(f"{self.engine_path} was not built for a batch of {batch}.")
        return profile

    def _open(self) -> tuple[Context, Execution]:
        if self._loaded is None:
            raise PareflowError(f"{self.engine_path} was closed. Call load_engine() first.")
        return self._loaded


def _release(context: Context, execution: Execution) -> None:
    with context:
        execution.close()


def _fingerprint(gpu: Gpu | None, record: EngineRecord) -> Fingerprint:
    """This host's, with the record's flavour if both are installed."""
    if not installed_flavours():
        return Fingerprint.here(gpu, None, None)
    flavour = choose_flavour(record.fingerprint.flavour)
    return Fingerprint.here(gpu, flavour.name, flavour.version)


def _engine_for(gpu: Gpu | None, path: Path) -> Path:
    """Where a folder has none for this host, another host's, which will be refused by name."""
    if path.is_file():
        return path
    if not (records := {file: EngineRecord.load(file) for file in engines_in(path)}):
        raise PareflowError(f"There is no engine at {path}. Build one with `pareflow engine`.")
    ours = [file for file, each in records.items() if each.fingerprint == _fingerprint(gpu, each)]
    if len(ours) > 1:
        raise PareflowError(f"Name one of {some_of(list(map(str, ours)))}.")
    return (ours or list(records))[0]
