"""Timings as a table for the terminal."""

from rich import box
from rich.table import Column, Table
from rich.text import Text

from pareflow.measure.statistics import speedup
from pareflow.measure.timings import Timings

_NUMBERS = ("batch", "median ms", "p90", "p99", "per second", "speed-up (95%)")


def timings_table(timings: Timings) -> Table:
    first = timings.timings[0]
    varied = any(timing.runtime != "onnxruntime" for timing in timings.timings)
    caption = "" if varied else f"{first.runtime} "
    caption += f"on {first.device}, {first.threads} threads, {timings.host.cpu}"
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
        baseline = timings.originals(timing.batch)[0]
        ratio = "baseline" if timing is baseline else f"on {timing.device}"  # and not comparable
        if timing is not baseline and timing.device == baseline.device:
            gain = speedup(baseline.samples_ms, timing.samples_ms)
            ratio = "{:.2f} ({:.2f}–{:.2f})".format(*gain)
        table.add_row(
            Text(f"{timing.name}, {timing.runtime} {timing.precision}" if varied else timing.name),
            str(timing.batch),
            f"{'' if timing.stable else '*'}{timing.percentile(50):.3f}",
            f"{timing.percentile(90):.3f}",
            f"{timing.percentile(99):.3f}",
            f"{timing.throughput:,.1f}",
            ratio,
        )
    return table
