"""The search as a stage of the graph."""

import csv

import pytest
from workspaces import TOOLS

from pareflow.search.record import SearchRecord


def test_finalists_are_rows_beside_the_listed_variants_under_both_tools(workspace):
    workspace.set("search", {"distil": False, "prune": False, "int8": False})
    workspace.set("report", {"max_accuracy_loss": 50, "ship": "search-0"})
    workspace.set("measure.runtimes", ["onnxruntime"])
    assert workspace.build("dvc") >= {"search", "search_accuracy", "latency", "report"}
    rows = list(csv.DictReader((workspace / "reports/results.csv").read_text().splitlines()))
    keys = {(row["variant"], row["runtime"], row["precision"]) for row in rows}
    finalists = SearchRecord.load(workspace / "artifacts/search").finalists
    assert keys == {*finalists, *((name, "onnxruntime", "fp32") for name in ("dense", "half"))}
    assert all(row["top1"] and (workspace / row["file"]).is_file() for row in rows)
    assert workspace.json("reports/recommended/recommended.json")["variant"] == "search-0"
    assert "What it tried" in (workspace / "reports/index.html").read_text()
    workspace.assert_nothing_to_do()

    workspace.set("report.ship", "estimated")
    workspace.set("latency.batch_sizes", [1, 2])
    workspace.run("python", "-c", "import reports.proven.predict")  # which leaves bytecode there
    assert workspace.build("snakemake") == {"latency", "report"}
    workspace.set("report.max_accuracy_loss", 40)
    assert "search: " in workspace.run(*TOOLS["snakemake"], "--dry-run")


def test_while_it_is_off_its_limit_changes_only_the_report(workspace):
    workspace.set("report.max_accuracy_loss", 3)
    assert workspace.build("dvc") == {"report"}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"report.ship": "hlaf"}, "report.ship: there is no model 'hlaf'. Did you mean 'half'?"),
        ({"report.ship": "search-1"}, "there is no model 'search-1'"),
        ({"search": {}, "prune.variants.search-1": {"ratio": 0}}, "names its own models"),
    ],
)
def test_names_are_checked_before_any_work(workspace, changes, said):
    for key, value in changes.items():
        workspace.set(key, value)
    assert said in workspace.run(*TOOLS["snakemake"], "--dry-run", fails=True)
