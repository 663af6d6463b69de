"""`summary.txt`: the short table that ends a run."""

import textwrap
from pathlib import Path

from pareflow.report.results import Results
from pareflow.report.rows import frontier_of
from pareflow.report.text import milliseconds, text_table
from pareflow.report.verdict import verdict_of

_WIDTH = 80


def write_summary(results: Results, file: Path) -> None:
    """The frontier, the original and the choice. A speed-up is over the original on its device."""
    decision, verdict = results.decision, verdict_of(results)
    shown = {row.timing.key: row for row in frontier_of(results.headline)}
    named = decision.original, results.original_beside(decision.row), decision.row
    shown |= {row.timing.key: row for row in named if row}
    lines = [
        (
            "→" if row is decision.row else "",
            row.timing.title,
            row.timing.device,
            milliseconds(row.timing.whole_median),
            f"{gain.value:.2f}×" if (gain := results.gain(row)) else "",
            f"{row.accuracy.value:.1f}%",
        )
        for row in sorted(shown.values(), key=lambda row: row.timing.whole_median)
    ]
    title = f"batch {decision.row.timing.batch} on {results.timings.host.name}"
    accuracy = "top-1" if results.evaluation.labels else "agreement"
    table = text_table(lines, ["", title, "device", "ms", "speed-up", accuracy], "lllrrr")
    paragraphs = [textwrap.fill(f"{verdict.headline}. {verdict.grounds}", _WIDTH)]
    paragraphs += [
        textwrap.fill(doubt, _WIDTH, initial_indent="- ", subsequent_indent="  ")
        for doubt in verdict.doubts
    ]
    if failed := [each for each in results.absences if each.status == "failed"]:
        paragraphs.append(f"- {len(failed)} model(s) failed to build; the report says why.")
    file.write_text("\n".join([table, "", *paragraphs, ""]), encoding="utf-8", errors="replace")
