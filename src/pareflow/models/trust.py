"""Which code a checkpoint may have run: only what the user named or trusts."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from pareflow.errors import PareflowError
from pareflow.models.files import LIBRARIES

_named: ContextVar[str | None] = ContextVar("named", default=None)


@contextmanager
def trusting(source: str) -> Iterator[None]:
    """Within it, checkpoints of this source load unasked, as the user has named it."""
    token = _named.set(source)
    try:
        yield
    finally:
        _named.reset(token)


def require_trust(source: str, checkpoint: Path) -> None:
    if source != _named.get() and source.partition(":")[0] not in LIBRARIES:
        raise PareflowError(
            f"Loading {checkpoint} would run {source!r}, which its model.json names. If you trust "
            "that code, say so with trust=True or --trust."
        )
