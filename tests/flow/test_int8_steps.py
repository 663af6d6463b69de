import csv

from workspaces import TOOLS, planned

MEASURING = {"accuracy@half", "latency", "report"}


def test_an_int8_model_is_a_row_and_is_calibrated_once(workspace):
    workspace.set("quantize.variants", ["dense", "half"])
    workspace.set("measure.runtimes", ["onnxruntime", "openvino"])
    workspace.build("snakemake")
    rows = list(csv.DictReader((workspace / "reports/results.csv").read_text().splitlines()))
    openvino = {
        row["precision"]: row
        for row in rows
        if row["runtime"] == "openvino" and row["variant"] == "dense"
    }
    assert {(openvino[each]["status"], openvino[each]["top1"]) for each in ("fp32", "int8")} == {
        ("ok", "90.0")
    }
    assert not list((workspace / "artifacts/quantize").glob("*/*tensorrt*"))
    dense, half = (r for r in rows if (r["runtime"], r["precision"]) == ("onnxruntime", "int8"))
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
    assert workspace.build("dvc") == {"quantize@half", "accuracy@dense", *MEASURING}
    assert {file.parent.name for file in (workspace / "artifacts/quantize").glob("*/*.onnx")} == {
        "half"
    }
    plan = workspace.run(*TOOLS["snakemake"], "--dry-run", PAREFLOW_HOST="another")
    assert {stage for stage in planned(plan) if "@half" in stage} == {"accuracy@half"}
