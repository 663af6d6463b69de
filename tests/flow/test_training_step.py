import csv

from workspaces import TOOLS

from pareflow.models.int8_checkpoint import load_int8_checkpoint


def test_the_report_holds_the_current_run_only_and_the_checkpoints_reload(workspace, monkeypatch):
    assert not list((workspace / "reports").glob("training*"))
    settings = {"batch_sizes": [1, 2], "runs": 2, "warmups": 1, "quantize": True, "threads": 1}
    workspace.set("training", settings | {"device": "cpu", "max_seconds": None})
    assert workspace.build("dvc") == {"training", "report"}
    (first,) = (workspace / "reports").glob("training_results_????????_??????.txt")
    rows = list(csv.DictReader((workspace / "reports/training.csv").read_text().splitlines()))
    assert [(row["status"], row["runs"]) for row in rows] == [("ok", "10")] * 12
    assert "Convolutions of half, at batch 2" in (workspace / "reports/index.html").read_text()

    monkeypatch.syspath_prepend(workspace.root)
    half = load_int8_checkpoint(workspace / "artifacts/training/int8/half", trust=True)
    assert half.module[0].int8_weight()[0].shape == (8, 3, 3, 3)

    workspace.run(*TOOLS["snakemake"], "--forcerun", "training")
    (second,) = (workspace / "reports").glob("training_results_*")
    assert second != first
