"""Timings and scores as tables for the terminal."""

from collections.abc import Sequence

from rich import box
from rich.table import Column, Table
from rich.text import Text

from pareflow.measure.timings import Timings
from pareflow.report.text import UNSTABLE
from pareflow.tasks.intervals import Estimate
from pareflow.tasks.quality import Quality

_NUMBERS = ("batch", "median ms", "p90", "p99", "per second", "speed-up (95%)")


def timings_table(timings: Timings) -> Table:
    first = timings.timings[0]
    varied = any(timing.runtime != "onnxruntime" for timing in timings.timings)
    caption = "" if varied else f"{first.runtime} "
    caption += f"on {first.device}, {first.threads} threads, {timings.host.cpu}"
    table, is_marked = _table(_NUMBERS, caption), not all(each.stable for each in timings.timings)
    for timing in timings.timings:
        baseline = timings.originals(timing.batch)[0]
        ratio = "baseline" if timing is baseline else f"on {timing.device}"  # and not comparable
        if timing is not baseline and timing.device == baseline.device:
            gain = timing.speedup_over(baseline)
            ratio, is_marked = "*" * (not gain.stable), is_marked or not gain.stable
            ratio += "{:.2f} ({:.2f}–{:.2f})".format(*gain.estimate.rounded(2))
        table.add_row(
            Text(f"{timing.name}, {timing.runtime} {timing.precision}" if varied else timing.name),
            str(timing.batch),
            f"{'' if timing.stable else '*'}{timing.percentile(50):.3f}",
            f"{timing.percentile(90):.3f}",
            f"{timing.percentile(99):.3f}",
            f"{timing.throughput:,.1f}",
            ratio,
        )
    if is_marked:
        table.caption = Text(f"{caption}\n{UNSTABLE}")
    return table


def qualities_table(names: Sequence[str], qualities: Sequence[Quality]) -> Table:
    metrics = [name for name, score in qualities[0].scores.items() if score]
    table = _table(
        [*(heading for name in metrics for heading in (name, "change")), "agreement"],
        f"On {qualities[0].tally.scored:,} photographs, in percent, with 95% intervals. Changes "
        "and agreement are against the first model, photograph by photograph.",
    )
    for name, quality in zip(names, qualities, strict=True):
        cells = []
        for score in filter(None, quality.scores.values()):
            cells += [_cell(score.value, ".1f"), _cell(score.change, "+.1f")]
        cells.append(_cell(quality.agreement, ".1f"))
        if quality is qualities[0]:
            cells[1::2], cells[-1] = [""] * len(metrics), ""
        table.add_row(Text(name), *cells)
    return table


def _cell(estimate: Estimate, style: str) -> str:
    return "{}\n{} to {}".format(*(format(each, style) for each in estimate.rounded(1)))


def _table(headings: Sequence[str], caption: str) -> Table:
    return Table(
        Column("model", overflow="fold"),
        *(Column(heading, justify="right", no_wrap=True) for heading in headings),
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
        caption=Text(caption),
        caption_justify="left",
    )
