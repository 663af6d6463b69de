"""`index.html`: one page that needs no other file and no network."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pareflow.measure.latency import STABLE_SPREAD
from pareflow.measure.training.results import TrainingResults
from pareflow.report.int8 import summarise
from pareflow.report.plots import accuracy_against_latency, learning_curves
from pareflow.report.results import Results
from pareflow.report.training import settings_of, speedup_of
from pareflow.report.training_plots import cost_against_batch, largest_cases, layer_times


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
    shrunken = {name: record for name, record in results.records.items() if record.layers}
    page = templates.get_template("index.html.jinja").render(
        card=results.card,
        evaluation=results.evaluation,
        timings=results.timings,
        host=results.timings.host,
        rows=results.rows,
        batches=batches,
        plot=accuracy_against_latency(next(iter(batches.values()))),
        shrunken=shrunken,
        layers=list(zip(*(record.layers for record in shrunken.values()), strict=True)),
        curves={name: learning_curves(r) for name, r in shrunken.items() if r.epochs},
        int8={n: summarise(n, q, results.timings) for n, q in results.quantizations.items()},
        plans=results.plans,
        absences=results.absences,
        skipped=results.skipped,
        stable_spread=STABLE_SPREAD,
        **_training_section(results.training),
    )
    # A file's name need not be valid Unicode.
    file.write_text(page, encoding="utf-8", errors="replace")


def _training_section(training: TrainingResults | None) -> dict[str, Any]:
    if training is None:
        return {"training": None}
    return {
        "training": training,
        "training_settings": settings_of(training),
        "training_speedup": speedup_of,
        "training_plot": any(case.runs for case in training.cases) and cost_against_batch(training),
        "layer_plots": {
            variant: (cases[0].batch, layer_times(cases))
            for variant, cases in largest_cases(training).items()
        },
    }
