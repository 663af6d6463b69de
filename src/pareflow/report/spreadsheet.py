"""CSV that is safe to open in a spreadsheet."""

import csv
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from pareflow.tasks.intervals import Estimate


def with_interval(name: str, estimate: Estimate | None, digits: int = 2) -> dict[str, object]:
    """Three columns, empty where the value is not known."""
    rounded = estimate.rounded(digits) if estimate else [math.nan] * 3
    values = [None if math.isnan(each) else each for each in rounded]
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def write_csv(file: Path, rows: Sequence[Mapping[str, object]]) -> None:
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(rows[0])
        writer.writerows(map(_inert, row.values()) for row in rows)


def _inert(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
