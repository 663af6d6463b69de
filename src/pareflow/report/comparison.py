"""Several runs' `results.csv`, side by side."""

import csv
import io
from collections.abc import Iterator, Mapping
from contextlib import suppress
from operator import itemgetter

from rich import box
from rich.table import Column, Table
from rich.text import Text

from pareflow.errors import PareflowError
from pareflow.report.text import UNSTABLE, milliseconds

CsvRow = dict[str, str]
CsvRows = list[CsvRow]
_key = itemgetter("variant", "runtime", "precision")


def read_results(content: bytes, origin: str) -> CsvRows:
    with suppress(KeyError, ValueError, TypeError, csv.Error):
        rows = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))
        # Whatever the table will read of them must be there.
        if [
            (int(r["batch"]), _key(r), _cell(r, True), _about(rows))
            for r in rows
            if r["status"] == "ok"
        ]:
            return rows
    raise PareflowError(f"{origin} is not a results.csv as pareflow writes it.")


def comparison_table(runs: Mapping[str, CsvRows], batch: int | None) -> Table:
    """On one host, by time and accuracy. Across hosts, with the speed-up that each run measured."""
    size = str(batch or next(iter(runs.values()))[0]["batch"])
    cells = {
        name: {_key(row): row for row in rows if row["batch"] == size}
        for name, rows in runs.items()
    }
    measured = [key for run in cells.values() for key, row in run.items() if row["status"] == "ok"]
    if not measured:
        raise PareflowError(f"None of these runs timed a batch of {size}.")
    hosts_differ = len({rows[0]["host"] for rows in runs.values()}) > 1
    shipped = {
        name: next((row for row in run.values() if "recommended" in row.get("ships", "")), None)
        for name, run in cells.items()
    }
    if not hosts_differ:
        order = sorted(runs, key=lambda n: _latency(row) if (row := shipped[n]) else float("inf"))
        runs = {name: runs[name] for name in order}
    table = Table(
        Column(f"batch {size}", overflow="fold"),
        *(Column(Text(f"{name}\n{_about(rows)}"), overflow="fold") for name, rows in runs.items()),
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        caption=Text(" ".join(_caption(runs, hosts_differ))),
        caption_justify="left",
    )
    if any(shipped.values()):
        rows = (shipped[name] for name in runs)
        texts = [f"{' '.join(_key(r))}\n{_cell(r, hosts_differ)}" if r else "" for r in rows]
        table.add_row("recommended", *map(Text, texts), end_section=True)
    for key in dict.fromkeys(measured):
        texts = [_cell(cells[n][key], hosts_differ) if key in cells[n] else "" for n in runs]
        table.add_row(*map(Text, [" ".join(key), *texts]))
    return table


def _about(rows: CsvRows) -> str:
    accuracy = "top-1" if rows[0]["top1"] else "agreement"
    return f"on {rows[0]['host']}\n{accuracy} of {rows[0].get('photographs', '?')}"


def _latency(row: CsvRow) -> float:
    return float(row.get("with_transfers_ms") or row["latency_ms"])


def _cell(row: CsvRow, with_speedup: bool) -> str:
    if row["status"] != "ok":
        return row["status"].partition(":")[0]
    ratio = f" {float(row['overall_speedup']):.2f}×" if row["overall_speedup"] else ""
    accuracy, mark = float(row["top1"] or row["agreement"]), "*" * (row.get("stable") == "false")
    time = f"{mark}{milliseconds(_latency(row))}\N{NO-BREAK SPACE}ms"
    return f"{row['device']} {time}{ratio * with_speedup} {accuracy:.1f}%"


def _caption(runs: Mapping[str, CsvRows], hosts_differ: bool) -> Iterator[str]:
    if hosts_differ:
        yield "The hosts differ, so the ratio of two columns' times is no speed-up."
        yield "Each speed-up is over the original in its own run, on the same device."
    else:
        yield "The run with the fastest recommended model comes first."
        yield "A machine drifts between runs, so small differences in time mean nothing."
    sizes = {name: size for name, rows in runs.items() if (size := rows[0].get("original_size"))}
    if len({*sizes.values()}) > 1:
        listed = ", ".join(f"{size} in {name}" for name, size in sizes.items())
        yield f"The originals differ ({listed}), so neither speed-ups nor agreements compare."
    if any(row.get("stable") == "false" for rows in runs.values() for row in rows):
        yield UNSTABLE
