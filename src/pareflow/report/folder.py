"""Everything that `reports/` holds."""

from pathlib import Path

from pareflow.models.recommended import pack
from pareflow.report.page import RECOMMENDED, write_page
from pareflow.report.results import Results
from pareflow.report.summary import write_summary
from pareflow.report.tables import (
    write_finetuning_csv,
    write_frontier_csv,
    write_metrics,
    write_results_csv,
)
from pareflow.report.training import write_training_files


def write_report(results: Results, folder: Path, workspace: Path = Path()) -> None:
    write_results_csv(results, folder / "results.csv")
    write_frontier_csv(results, folder / "frontier.csv")
    write_finetuning_csv(results, folder / "finetuning.csv")
    write_metrics(results, folder / "metrics.json")
    if results.training:
        write_training_files(results.training, folder)
    evaluation, outputs = results.evaluation, range(results.card.outputs)
    classes = evaluation.class_names or list(map(str, outputs))
    shipped = results.decision.row
    pack(shipped.model, results.preprocessing_of(shipped), classes, folder / RECOMMENDED)
    write_summary(results, folder / "summary.txt")
    write_page(results, folder / "index.html", workspace)
