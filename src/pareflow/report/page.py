"""`index.html`: one page that needs no other file and no network."""

from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from pareflow.measure.latency import STABLE_SPREAD
from pareflow.report.plots import accuracy_against_latency
from pareflow.report.results import Results


def write_page(results: Results, file: Path) -> None:
    templates = Environment(
        loader=PackageLoader("pareflow.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    batches = {
        batch: [row for row in results.rows if row.timing.batch == batch]
        for batch in dict.fromkeys(row.timing.batch for row in results.rows)
    }
    page = templates.get_template("index.html.jinja").render(
        card=results.card,
        evaluation=results.evaluation,
        timings=results.timings,
        host=results.timings.host,
        rows=results.rows,
        batches=batches,
        plot=accuracy_against_latency(next(iter(batches.values()))),
        stable_spread=STABLE_SPREAD,
    )
    # A file's name need not be valid Unicode.
    file.write_text(page, encoding="utf-8", errors="replace")
