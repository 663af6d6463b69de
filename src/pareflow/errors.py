"""The exceptions that users see, and the phrases that their messages share."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

_Kinds = type[Exception] | tuple[type[Exception], ...]


class PareflowError(Exception):
    """A fault in the input or the environment. The message names the cause and the fix."""


class UnavailableError(PareflowError):
    """Nothing is wrong, but this cannot be done here. A step that meets one is skipped."""


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` most plausibly misspells."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no choice is close."""
    match = nearest(word, choices)
    return f" Did you mean '{match}'?" if match else ""


def some_of(names: Sequence[str], limit: int = 3) -> str:
    """`a, b, c and 5 more`."""
    shown = ", ".join(names[:limit])
    return f"{shown} and {len(names) - limit} more" if len(names) > limit else shown


def first_line(error: BaseException) -> str:
    """What another library's exception says, short enough to quote."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(".") if lines else type(error).__name__


@contextmanager
def explaining(what: str, advice: str = "", *, kind: _Kinds = Exception) -> Iterator[None]:
    """Reports another library's exception as `what` failed, its reason, and the `advice`."""
    try:
        yield
    except kind as error:
        raise PareflowError(f"{what}: {first_line(error)}. {advice}".rstrip()) from error
