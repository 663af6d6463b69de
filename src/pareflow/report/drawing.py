"""What all plots share. They are SVG, to put inside the page."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text, in the reader's fonts
    "svg.hashsalt": "pareflow",  # the same results give the same bytes
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}


@contextmanager
def drawing(height: float = 3.8, width: float = 7.5) -> Iterator[Figure]:
    # Its own font lacks many scripts, but only the browser draws the text.
    with (
        matplotlib.rc_context(_STYLE),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        yield Figure(figsize=(width, height), layout="constrained")


def plain_numbers(logarithmic: Axis) -> None:
    low, high = logarithmic.get_view_interval()
    # Over a short span, 1, 2 and 5 might give no number at all.
    logarithmic.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 6 * low else MaxNLocator(5))
    logarithmic.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    logarithmic.set_minor_formatter(NullFormatter())


def svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
    )
    return "<svg" + text.getvalue().partition("<svg")[2]
