"""Phrases about one model, which the verdict and its doubts share."""

from pareflow.report.decision import Contender
from pareflow.report.results import Results
from pareflow.report.rows import Row
from pareflow.report.text import milliseconds


def claim(contender: Contender, results: Results) -> str:
    return f"{speed_of(contender.row, results)}, and {_quality_of(contender)}"


def speed_of(row: Row, results: Results) -> str:
    """Between two devices it gives the times, whose ratio would be the hardware's doing."""
    original, gain = results.original_beside(row), results.gain(row)
    if original and gain and original is not row:
        return f"is {gain} as fast as {as_original(original)}"
    original = results.decision.original
    ours, theirs = (time_of(each) for each in (row, original))
    return (
        f"takes {ours} on the {row.timing.processor}, against {theirs} for {as_original(original)}"
    )


def time_of(row: Row) -> str:
    return f"{milliseconds(row.timing.whole_median)} ms{'' if row.timing.stable else ' (unstable)'}"


def as_original(row: Row) -> str:
    timing = row.timing
    return f"the original in {timing.runtime} on the {timing.processor} at batch {timing.batch}"


def _quality_of(contender: Contender) -> str:
    """With as many digits as it takes to show which side of the limit each figure is on."""
    sides = list(map(contender.reaches, contender.quality))
    for digits in range(1, 7):
        if list(map(contender.reaches, shown := contender.quality.rounded(digits))) == sides:
            break
    value, low, high = (f"{each:{'+' * contender.by_top1}.{digits}f}" for each in shown)
    if contender.by_top1:
        return f"changes top-1 by {value} points ({low} to {high})"
    return f"agrees on {value}% of the photographs ({low} to {high})"
