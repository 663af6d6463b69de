"""Plots, as SVG to put inside the page."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from pareflow.prune.record import Record
from pareflow.report.results import Row

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text, in the reader's fonts
    "svg.hashsalt": "pareflow",  # the same results give the same bytes
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MARKERS = "os^D"


def accuracy_against_latency(rows: Sequence[Row]) -> str:
    """Rows of one batch size: a colour per variant and a shape per runtime."""
    variants = dict.fromkeys(row.timing.name for row in rows)
    colours = {name: f"C{index}" for index, name in enumerate(variants)}
    markers = dict(zip(dict.fromkeys(row.timing.runtime for row in rows), _MARKERS, strict=False))
    with _drawing() as (figure, axes):
        for row in rows:
            value, low, high = row.accuracy
            axes.errorbar(
                row.timing.percentile(50),
                value,
                yerr=[[max(value - low, 0)], [max(high - value, 0)]],
                color=colours[row.timing.name],
                marker=markers[row.timing.runtime],
                capsize=3,
            )
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_xlabel(f"Median latency at batch {rows[0].timing.batch} (ms)")
        axes.set_ylabel("Top-1 (%)" if rows[0].top1 else "Agreement with the original (%)")
        keys = [Line2D([], [], color=colour, linewidth=6) for colour in colours.values()]
        keys += [Line2D([], [], color="grey", marker=m, linestyle="") for m in markers.values()]
        figure.legend(keys, [*colours, *markers], loc="outside right upper", frameon=False)
        return _svg(figure)


def learning_curves(record: Record) -> str:
    trained, best = record.epochs[1:], record.best_epoch
    with _drawing() as (figure, axes):
        axes.plot(
            [e.epoch for e in trained],
            [e.training_loss or 0 for e in trained],
            ".--",
            label="training",
        )
        axes.plot(
            [e.epoch for e in record.epochs],
            [e.validation_loss for e in record.epochs],
            ".-",
            label="validation",
        )
        axes.plot(best.epoch, best.validation_loss, "k*", markersize=11, label="kept")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="Epoch", ylabel="Loss")
        figure.legend(loc="outside right upper", frameon=False)
        return _svg(figure)


@contextmanager
def _drawing() -> Iterator[tuple[Figure, Axes]]:
    # Its own font lacks many scripts, but only the browser draws the text.
    with (
        matplotlib.rc_context(_STYLE),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        figure = Figure(figsize=(7.5, 3.8), layout="constrained")
        axes = figure.subplots()
        axes.grid(alpha=0.25)
        yield figure, axes


def _svg(figure: Figure) -> str:
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return "<svg" + svg.getvalue().partition("<svg")[2]
