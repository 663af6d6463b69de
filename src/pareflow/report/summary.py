"""`summary.txt`: the short table that ends a run."""

import textwrap
from pathlib import Path

from pareflow.report.results import Results
from pareflow.report.rows import Row, frontier_of
from pareflow.report.text import UNSTABLE, milliseconds, text_table
from pareflow.report.verdict import verdict_of

SUMMARY = "summary.txt"
_WIDTH = 80


def write_summary(results: Results, file: Path) -> None:
    verdict = verdict_of(results)
    paragraphs = [f"{verdict.headline}. {verdict.grounds} {verdict.serving}"]
    paragraphs += [f"{name.capitalize()}: {text}" for name, text in verdict.answers.items()]
    paragraphs += [f"- {doubt}" for doubt in verdict.doubts]
    if failed := [each for each in results.absences if each.status == "failed"]:
        paragraphs.append(f"- {len(failed)} model(s) failed to build; the report says why.")
    filled = (
        textwrap.fill(text, _WIDTH, subsequent_indent="  " * bool(number), break_on_hyphens=False)
        for number, text in enumerate(paragraphs)
    )
    file.write_text("\n".join([_table(results), "", *filled, ""]), "utf-8", errors="replace")


def _table(results: Results) -> str:
    """The frontier, the original and the answers. A speed-up is over the original on its device."""
    decision = results.decision
    named = decision.original, results.original_beside(decision.row), *decision.rows.values()
    shown = {*frontier_of(results.headline), *filter(None, named)}

    def cells(row: Row) -> list[str]:
        gain = results.gain(row)
        return [
            "→" if row is decision.row else "",
            row.timing.title,
            row.timing.device,
            f"{'' if row.timing.stable else '*'}{milliseconds(row.timing.whole_median)}",
            f"{'' if gain.stable else '*'}{gain.value:.2f}×" if gain else "",
            f"{row.accuracy.value:.1f}%",
        ]

    lines = list(map(cells, sorted(shown, key=lambda row: row.timing.whole_median)))
    title = f"batch {decision.row.timing.batch} on {results.timings.host.name}"
    accuracy = "top-1" if results.evaluation.labels else "agreement"
    table = text_table(lines, ["", title, "device", "ms", "speed-up", accuracy], "lllrrr")
    is_marked = any(cell.startswith("*") for line in lines for cell in line)
    return f"{table}\n{UNSTABLE}" if is_marked else table
