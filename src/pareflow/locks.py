"""File locks. The kernel drops them when their holder dies, so `kill -9` leaves none behind."""

import fcntl
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pareflow.errors import PareflowError

logger = logging.getLogger(__name__)


@contextmanager
def lock(path: Path, *, holder: str, shared: bool = False, wait: bool = True) -> Iterator[int]:
    """Hold `path`, by the descriptor given. `holder` says who else would have it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
        path.chmod(0o666)  # whatever the umask: other users time models on this host too
    descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    try:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if not wait:
                raise PareflowError(f"Wait for {holder} to end, then try again.") from None
            logger.info("waiting for %s", holder)
            fcntl.flock(descriptor, mode)
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def host_lock(*, exclusive: bool) -> Iterator[None]:
    """Timing holds the host alone. All other work, in any workspace, shares it."""
    folder = Path(tempfile.gettempdir())
    holder = "the other pareflow steps on this host" if exclusive else "a timing on this host"
    with ExitStack() as held:
        # Without the turnstile, overlapping shared holders would starve an exclusive one.
        with lock(folder / "pareflow-turnstile.lock", holder=holder):
            held.enter_context(
                lock(folder / "pareflow-host.lock", holder=holder, shared=not exclusive)
            )
        yield
