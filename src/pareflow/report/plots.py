"""Plots of accuracy, latency and fine-tuning."""

from collections.abc import Sequence

from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pareflow.prune.record import Record
from pareflow.report.drawing import drawing, plain_numbers, svg
from pareflow.report.results import Row

_MARKERS = "os^DvP*Xh<"


def accuracy_against_latency(rows: Sequence[Row]) -> str:
    """Rows of one batch size: a colour per variant and a shape per runtime and precision."""
    variants = dict.fromkeys(row.timing.name for row in rows)
    colours = {name: f"C{index}" for index, name in enumerate(variants)}
    markers = dict(zip(dict.fromkeys(map(_kind, rows)), _MARKERS, strict=False))
    with drawing() as figure:
        axes = figure.subplots()
        for row in rows:
            value, low, high = row.accuracy
            axes.errorbar(
                row.timing.percentile(50),
                value,
                yerr=[[max(value - low, 0)], [max(high - value, 0)]],
                color=colours[row.timing.name],
                marker=markers[_kind(row)],
                capsize=3,
            )
        axes.set_xscale("log")
        plain_numbers(axes.xaxis)
        axes.set_xlabel(f"Median latency at batch {rows[0].timing.batch} (ms)")
        axes.set_ylabel("Top-1 (%)" if rows[0].top1 else "Agreement with the original (%)")
        keys = [Line2D([], [], color=colour, linewidth=6) for colour in colours.values()]
        keys += [Line2D([], [], color="grey", marker=m, linestyle="") for m in markers.values()]
        figure.legend(keys, [*colours, *markers], loc="outside right upper")
        return svg(figure)


def _kind(row: Row) -> str:
    return f"{row.timing.runtime}, {row.timing.precision}"


def learning_curves(record: Record) -> str:
    trained, best = record.epochs[1:], record.best_epoch
    with drawing() as figure:
        axes = figure.subplots()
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
        figure.legend(loc="outside right upper")
        return svg(figure)
