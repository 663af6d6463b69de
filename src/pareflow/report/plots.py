"""Plots of accuracy, latency and fine-tuning."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pareflow.measure.statistics import median_of
from pareflow.prune.record import PruningRecord
from pareflow.report.drawing import drawing, plain_numbers, svg
from pareflow.report.rows import Row, frontier_of
from pareflow.tasks.intervals import Estimate

_MARKERS = "os^DvP*Xh<>pd8"


def accuracy_against_latency(rows: Sequence[Row], chosen: Row, *, narrow: bool) -> str:
    """Rows of one batch size: a colour per variant and a shape per runtime and precision."""
    variants = dict.fromkeys(row.timing.name for row in rows)
    colours = {name: f"C{index}" for index, name in enumerate(variants)}
    markers = dict(zip(dict.fromkeys(map(_kind, rows)), cycle(_MARKERS), strict=False))
    with drawing(height=5, width=3.8) if narrow else drawing(height=4.2, width=9) as figure:
        axes = figure.subplots()
        frontier = np.array([(r.timing.whole_median, r.accuracy.value) for r in frontier_of(rows)])
        axes.step(*frontier.T, where="post", color="0.6", linewidth=1)
        for row in rows:
            latency = median_of(row.timing.whole_ms)
            axes.errorbar(
                latency.value,
                row.accuracy.value,
                xerr=_bars(latency),
                yerr=_bars(row.accuracy),
                color=colours[row.timing.name],
                marker=markers[_kind(row)],
                capsize=3,
                linewidth=1,
            )
        ring: dict[str, Any] = {"marker": "o", "markersize": 15, "fillstyle": "none", "color": "k"}
        axes.plot(chosen.timing.whole_median, chosen.accuracy.value, **ring)
        axes.set_xscale("log")
        plain_numbers(axes.xaxis)
        axes.set_xlabel(f"Median latency at batch {rows[0].timing.batch} (ms)")
        axes.set_ylabel("Top-1 (%)" if rows[0].quality.score else "Agreement with the original (%)")
        keys = [Line2D([], [], color=colour, linewidth=6) for colour in colours.values()]
        keys += [Line2D([], [], color="grey", marker=m, linestyle="") for m in markers.values()]
        keys += [Line2D([], [], color="0.6", linewidth=1), Line2D([], [], linestyle="", **ring)]
        place: Any = "outside lower center" if narrow else "outside right upper"
        names = [*colours, *markers, "frontier", "recommended"]
        figure.legend(keys, names, loc=place, ncols=2 if narrow else 1)
        return svg(figure)


def _bars(estimate: Estimate) -> list[list[float]]:
    return [[max(estimate.value - estimate.low, 0)], [max(estimate.high - estimate.value, 0)]]


def _kind(row: Row) -> str:
    return f"{row.timing.runtime}, {row.timing.precision}"


def learning_curves(record: PruningRecord) -> str:
    epochs, best = record.epochs, record.best_epoch
    numbers = [each.epoch for each in epochs]  # the first is before any training
    with drawing() as figure:
        axes = figure.subplots()
        axes.plot(numbers[1:], [e.training_loss or 0 for e in epochs[1:]], ".--", label="training")
        axes.plot(numbers, [e.validation_loss for e in epochs], ".-", label="validation")
        axes.plot(best.epoch, best.validation_loss, "k*", markersize=11, label="kept")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel="Epoch", ylabel="Loss")
        figure.legend(loc="outside right upper")
        return svg(figure)
