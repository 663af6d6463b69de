"""`index.html`: one page that needs no other file and no network."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from pareflow.backends import BACKENDS
from pareflow.measure.timings import STABLE_SPREAD
from pareflow.measure.training.results import TrainingResults
from pareflow.models.files import names_code
from pareflow.models.recommended import packed_name
from pareflow.report.changes import changes_in
from pareflow.report.int8 import summarise
from pareflow.report.numbers import milliseconds
from pareflow.report.plots import accuracy_against_latency, learning_curves
from pareflow.report.results import Results
from pareflow.report.training import settings_of, speedup_of
from pareflow.report.training_plots import cost_against_batch, largest_cases, layer_times
from pareflow.report.verdict import verdict_of

RECOMMENDED = "recommended"
GALLERIES = Path(".pareflow/changes")  # in the workspace, where neither git nor DVC looks


def write_page(results: Results, file: Path, workspace: Path) -> None:
    """The page is for passing on. The photographs go into another, which stays in `workspace`."""
    templates = Environment(
        loader=PackageLoader("pareflow.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["with_code"] = _with_code
    templates.globals |= {"ms": milliseconds, "card": results.card, "changes": changes_in(results)}
    gallery = templates.get_template("gallery.html.jinja").render()
    chosen = results.decision.row
    shrunken = {name: record for name, record in results.records.items() if record.layers}
    page = templates.get_template("index.html.jinja").render(
        evaluation=results.evaluation,
        timings=results.timings,
        host=results.timings.host,
        rows=results.rows,
        batches=results.by_batch,
        verdict=verdict_of(results),
        chosen=chosen,
        chosen_file=Path("reports", RECOMMENDED, packed_name(chosen.model)),
        plot=accuracy_against_latency(results.headline, chosen, narrow=False),
        narrow_plot=accuracy_against_latency(results.headline, chosen, narrow=True),
        gallery=GALLERIES / _write_gallery(gallery, workspace / GALLERIES),
        needs_trust=chosen.timing.runtime == "torch" and names_code(results.card.source),
        unreadable=results.unreadable,
        parameters={name: _as_yaml(values) for name, values in results.parameters.items()},
        shrunken=shrunken,
        layers=list(zip(*(record.layers for record in shrunken.values()), strict=True)),
        curves={name: learning_curves(r) for name, r in shrunken.items() if r.epochs},
        int8={n: summarise(n, q, results.timings) for n, q in results.quantizations.items()},
        backends=BACKENDS,
        plans=results.plans,
        absences=results.absences,
        skipped=results.skipped,
        stable_spread=STABLE_SPREAD,
        **_training_section(results.training),
    )
    # A file's name need not be valid Unicode.
    file.write_text(page, encoding="utf-8", errors="replace")


def _write_gallery(page: str, folder: Path) -> str:
    """Named by its content, so that a report that DVC restores still finds its own."""
    content = page.encode(errors="replace")
    folder.mkdir(parents=True, exist_ok=True)
    (file := folder / f"{hashlib.sha256(content).hexdigest()[:16]}.html").write_bytes(content)
    return file.name


def _with_code(text: str) -> Markup:
    """Backticks become <code>. All else stays text."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _as_yaml(values: Mapping[str, Any]) -> str:
    return json.dumps(values, ensure_ascii=False)[1:-1].replace('"', "") or "the defaults"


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
