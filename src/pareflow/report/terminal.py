"""Timings as a table for the terminal."""

from rich import box
from rich.table import Column, Table
from rich.text import Text

from pareflow.measure.latency import Timings
from pareflow.measure.statistics import speedup

_NUMBERS = ("batch", "median ms", "p90", "p99", "per second", "speed-up (95%)")


def timings_table(timings: Timings) -> Table:
    first = timings.timings[0]
    caption = f"{first.runtime} on {first.device}, {first.threads} threads, {timings.host.cpu}"
    if not all(timing.stable for timing in timings.timings):
        caption += "\n* unstable: time it again on a quieter machine"
    table = Table(
        Column("model", overflow="fold"),
        *(Column(heading, justify="right", no_wrap=True) for heading in _NUMBERS),
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
        caption=Text(caption),
        caption_justify="left",
    )
    for timing in timings.timings:
        ratio = f"on {timing.device}"  # and so not comparable
        if baseline := timings.baseline_of(timing):
            ratio = "{:.2f} ({:.2f}–{:.2f})".format(
                *speedup(baseline.samples_ms, timing.samples_ms)
            )
        table.add_row(
            Text(timing.name),
            str(timing.batch),
            f"{'' if timing.stable else '*'}{timing.percentile(50):.3f}",
            f"{timing.percentile(90):.3f}",
            f"{timing.percentile(99):.3f}",
            f"{timing.throughput:,.1f}",
            "baseline" if timing.name == timings.baseline else ratio,
        )
    return table
