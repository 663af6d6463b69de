import csv
import shutil

import pytest
from workspaces import TOOLS, planned

from pareflow.backends.tensorrt.cuda.driver import find_gpu


@pytest.mark.skipif(find_gpu(0) is not None, reason="it expects engines to be skipped")
def test_an_onnx_file_goes_through_and_what_cannot_run_is_a_row_with_the_reason(workspace):
    shutil.copy(workspace / "artifacts/original/model.onnx", workspace / "my model.onnx")
    workspace.set("model", {"source": "my model.onnx"})
    workspace.set("measure.device", "auto")
    workspace.set("training.batch_sizes", [1])
    for step in ("quantize", "engine", "paddle"):
        workspace.set(f"{step}.variants", ["dense", "half"])
    output = workspace.run(*TOOLS["snakemake"])
    assert "Select jobs" not in output
    assert "engine@dense: skipped: There is no NVIDIA GPU here" in output

    no_module = "skipped: This needs a PyTorch module, and my model.onnx is used as an ONNX graph."
    rows = list(csv.DictReader((workspace / "reports/results.csv").read_text().splitlines()))
    statuses = {(r["variant"], r["runtime"], r["precision"]): r["status"] for r in rows}
    measured = {(r["runtime"], r["precision"]): r["top1"] for r in rows if r["status"] == "ok"}
    assert measured == {(r, p): "90.0" for r in ("onnxruntime", "paddle") for p in ("fp32", "int8")}
    assert int(rows[0]["macs"]) == 16 * (27 * 196 + 6)
    assert statuses["dense", "torch", "fp32"] == statuses["half", "tensorrt", "fp16"] == no_module
    assert statuses["dense", "tensorrt", "int8"].startswith("skipped: There is no NVIDIA GPU")
    assert "training</dt><dd>Skipped. This needs" in (workspace / "reports/index.html").read_text()
    workspace.assert_nothing_to_do()

    elsewhere = planned(workspace.run(*TOOLS["snakemake"], "--dry-run", PAREFLOW_HOST="another"))
    assert {"engine@dense", "accuracy@dense"} <= elsewhere
    assert not {"calibrate@dense", "quantize@dense", "paddle@dense"} & elsewhere
    (workspace / "my model.onnx.data").touch()
    assert "model" in planned(workspace.run(*TOOLS["snakemake"], "--dry-run"))


def test_a_runtime_that_was_not_asked_for_gets_no_row(workspace):
    shutil.copy(workspace / "artifacts/original/model.onnx", workspace / "model.onnx")
    workspace.set("model", {"source": "model.onnx"})
    workspace.set("prune.variants", {"half": {"ratio": 0.5}})
    workspace.set("measure.runtimes", ["onnxruntime"])
    workspace.build("snakemake")
    statuses = {key: row["status"].partition(":")[0] for key, row in workspace.rows().items()}
    assert statuses == {("original", "onnxruntime"): "ok", ("half", "onnxruntime"): "skipped"}
