"""Which code a checkpoint may have run: only what the user named or trusts."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from pareflow.errors import PareflowError
from pareflow.models.files import LIBRARIES

_trusted: ContextVar[str | bool] = ContextVar("trusted", default=False)


@contextmanager
def trusting(source: str | bool) -> Iterator[None]:
    """Within it, checkpoints of this source load unasked; with True, those of any."""
    token = _trusted.set(source or _trusted.get())
    try:
        yield
    finally:
        _trusted.reset(token)


def require_trust(source: str, checkpoint: Path) -> None:
    if _trusted.get() not in (True, source) and source.partition(":")[0] not in LIBRARIES:
        raise PareflowError(
            f"Loading {checkpoint} would run {source!r}, which its model.json names. If you trust "
            "that code, say so with trust=True or --trust."
        )
