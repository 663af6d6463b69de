"""Several runs' `results.csv`, side by side."""

import csv
import io
from collections.abc import Mapping
from contextlib import suppress
from operator import itemgetter

from rich import box
from rich.table import Column, Table
from rich.text import Text

from pareflow.errors import PareflowError
from pareflow.report.text import milliseconds

CsvRows = list[dict[str, str]]
_key = itemgetter("variant", "runtime", "precision")


def read_results(content: bytes, origin: str) -> CsvRows:
    with suppress(KeyError, ValueError, TypeError, csv.Error):
        rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))
        # Whatever the table will read of them must be there.
        if [
            (int(r["batch"]), _key(r), _cell(r), _about(rows)) for r in rows if r["status"] == "ok"
        ]:
            return rows
    raise PareflowError(f"{origin} is not a results.csv as pareflow writes it.")


def comparison_table(runs: Mapping[str, CsvRows], batch: int | None) -> Table:
    """Each speed-up is the one that its own run measured. None is worked out between runs."""
    size = str(batch or next(iter(runs.values()))[0]["batch"])
    cells = {
        name: {_key(row): row for row in rows if row["batch"] == size}
        for name, rows in runs.items()
    }
    measured = [key for run in cells.values() for key, row in run.items() if row["status"] == "ok"]
    if not measured:
        raise PareflowError(f"None of these runs timed a batch of {size}.")
    table = Table(
        Column(f"batch {size}", overflow="fold"),
        *(Column(Text(f"{name}\n{_about(rows)}"), overflow="fold") for name, rows in runs.items()),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        caption=Text(_caption(runs)),
        caption_justify="left",
    )
    for key in dict.fromkeys(measured):
        texts = [" ".join(key), *(_cell(run[key]) if key in run else "" for run in cells.values())]
        table.add_row(*map(Text, texts))
    return table


def _about(rows: CsvRows) -> str:
    accuracy = "top-1" if rows[0]["top1"] else "agreement"
    return f"on {rows[0]['host']}\n{accuracy} of {rows[0].get('photographs', '?')}"


def _cell(row: Mapping[str, str]) -> str:
    if row["status"] != "ok":
        return row["status"].partition(":")[0]
    latency = float(row.get("with_transfers_ms") or row["latency_ms"])
    ratio = f" {float(row['overall_speedup']):.2f}×" if row["overall_speedup"] else ""
    accuracy = float(row["top1"] or row["agreement"])
    time = f"{milliseconds(latency)}\N{NO-BREAK SPACE}ms"
    return f"{row['device']} {time}{ratio} {accuracy:.1f}%"


def _caption(runs: Mapping[str, CsvRows]) -> str:
    caption = "Each speed-up is over the original in its own run, on the same device."
    if len({rows[0]["host"] for rows in runs.values()}) > 1:
        return f"{caption} The hosts differ, so the ratio of two columns' times is no speed-up."
    return f"{caption} A machine drifts between runs, so compare speed-ups and not times."
