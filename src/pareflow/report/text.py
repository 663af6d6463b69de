"""Numbers and tables as text."""

from collections.abc import Sequence

from tabulate import tabulate

UNSTABLE = "* unstable: time it again on a quieter machine."
_SIDES = {"l": "left", "r": "right"}


def milliseconds(value: float) -> str:
    return f"{value:.{3 if value < 1 else 2 if value < 100 else 0}f}"


def text_table(rows: Sequence[object], headings: Sequence[str] = (), alignment: str = "") -> str:
    """For a file, and so of any width. `alignment` has an `l` or an `r` for each column."""
    sides = [_SIDES[letter] for letter in alignment] if rows else None
    style = "simple" if headings else "plain"
    return str(tabulate(rows, headings, style, disable_numparse=True, colalign=sides))
