"""Everything that `reports/` holds."""

from pathlib import Path

from pareflow.report.page import PAGE, write_page
from pareflow.report.results import Results
from pareflow.report.serving import write_serving_folder
from pareflow.report.summary import SUMMARY, write_summary
from pareflow.report.tables import (
    write_finetuning_csv,
    write_frontier_csv,
    write_metrics,
    write_results_csv,
)
from pareflow.report.training import write_training_files

_TABLES = {
    "results.csv": write_results_csv,
    "frontier.csv": write_frontier_csv,
    "finetuning.csv": write_finetuning_csv,
    "metrics.json": write_metrics,
    SUMMARY: write_summary,
}
NAMES = (*_TABLES, PAGE, "recommended", "proven", "estimated")  # apart from the training's


def write_report(results: Results, folder: Path, workspace: Path | None) -> None:
    """Only a `workspace` gets a page with the photographs on it."""
    for name, write in _TABLES.items():
        write(results, folder / name)
    if results.training:
        write_training_files(results.training, folder)
    for name, row in results.decision.rows.items():
        write_serving_folder(row, results, folder / name)
    write_page(results, folder / PAGE, workspace)
