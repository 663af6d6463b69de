"""`index.html`: one page that needs no other file and no network."""

import hashlib
import html
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from pareflow.backends import BACKENDS
from pareflow.measure.timings import STABLE_WITHIN
from pareflow.models.files import names_code
from pareflow.models.recommended import packed_name
from pareflow.report.changes import changes_in
from pareflow.report.int8 import int8_gains, saturates
from pareflow.report.levers import levers_of
from pareflow.report.plots import accuracy_against_latency, learning_curves
from pareflow.report.results import Results
from pareflow.report.text import milliseconds
from pareflow.report.training import settings_of, speedup_of
from pareflow.report.training_plots import cost_against_batch, largest_cases, layer_times
from pareflow.report.verdict import verdict_of

PAGE = "index.html"
GALLERIES = Path(".pareflow/changes")  # in the workspace, where neither git nor DVC looks
_FOR_TEMPLATES = (  # they call these, and read the fields of `Results`, by name
    *(accuracy_against_latency, learning_curves, int8_gains, saturates),
    *(cost_against_batch, largest_cases, layer_times, settings_of, speedup_of),
)


def write_page(results: Results, file: Path, workspace: Path | None) -> None:
    """The page is for passing on. The photographs go into another, which stays in `workspace`."""
    templates = Environment(
        loader=PackageLoader("pareflow.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"with_code": _with_code, "as_yaml": _as_yaml, "quoted": _quoted}
    templates.globals |= {function.__name__: function for function in _FOR_TEMPLATES}
    templates.globals |= {**vars(results), "ms": milliseconds, "changes": changes_in(results)}
    gallery = None
    if workspace:
        pictures = templates.get_template("gallery.html.jinja").render(
            gallery=None, thumbnails=True
        )
        gallery = GALLERIES / _write_gallery(pictures, workspace / GALLERIES)
    chosen = results.decision.row
    shrunken = {name: record for name, record in results.records.items() if record.layers}
    page = templates.get_template("index.html.jinja").render(
        results=results,
        host=results.timings.host,
        verdict=verdict_of(results),
        chosen=chosen,
        chosen_file=results.home / "recommended" / packed_name(chosen.model),
        gallery=gallery,
        thumbnails=False,
        levers=levers_of(results),
        needs_trust=chosen.timing.runtime == "torch" and names_code(results.card.source),
        shrunken=shrunken,
        layers=list(zip(*(record.layers for record in shrunken.values()), strict=True)),
        backends=BACKENDS,
        stable_within=STABLE_WITHIN,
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


def _quoted(text: str) -> Markup:
    """As a string in Python."""
    return Markup(html.escape(json.dumps(text, ensure_ascii=False), quote=False))


def _as_yaml(values: Mapping[str, Any]) -> str:
    return json.dumps(values, ensure_ascii=False)[1:-1].replace('"', "") or "the defaults"
