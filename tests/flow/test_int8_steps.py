import csv

from workspaces import TOOLS, planned

MEASURING = {"accuracy@half", "latency", "report"}


def test_an_int8_model_is_a_row_and_is_calibrated_once(workspace):
    workspace.set("quantize.variants", ["dense", "half"])
    workspace.build("snakemake")
    rows = csv.DictReader((workspace / "reports/results.csv").read_text().splitlines())
    dense, half = (row for row in rows if row["precision"] == "int8")
    assert [float(dense[key]) for key in ("top1", "agreement", "int8_macs")] == [90, 100, 100]
    assert (half["runtime"], half["file"]) == (
        "onnxruntime",
        "artifacts/quantize/half/model.int8.onnx",
    )
    assert workspace.json("reports/metrics.json")["dense:int8"]["top1"] == 90
    assert "half in int8" in (workspace / "reports/index.html").read_text()
    workspace.assert_nothing_to_do()

    workspace.set("quantize.variants", ["half"])
    workspace.set("quantize.target", "vnni")
    assert workspace.build("dvc") == {"quantize@half", *MEASURING}
    assert [folder.name for folder in (workspace / "artifacts/quantize").iterdir()] == ["half"]
    plan = workspace.run(*TOOLS["snakemake"], "--dry-run", PAREFLOW_HOST="another")
    assert {stage for stage in planned(plan) if "@half" in stage} == {
        "accuracy@half",
        "accuracy@half",
    }
