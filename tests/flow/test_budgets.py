"""Budgets and fine-tuning as steps of the graph."""

import json
import os
import signal

from workspaces import TOOLS, built


def test_fine_tuning_resumes_after_ctrl_c_and_its_curves_are_plotted(workspace):
    tuning = {"epochs": 150, "patience": 150}
    workspace.set("prune.variants.half", {"macs": 0.6, "finetune": tuning})
    process = workspace.start(*TOOLS["dvc"])
    assert any("epoch 1 of 150 took" in line for line in process.stdout)
    os.killpg(process.pid, signal.SIGINT)
    process.communicate()
    assert process.returncode

    output = workspace.run(*TOOLS["snakemake"])
    assert "resuming fine-tuning" in output
    assert "epoch 1 of 150 took" not in output
    rows = workspace.rows()
    assert int(rows["half", "torch"]["macs"]) <= 0.6 * int(rows["dense", "torch"]["macs"])
    assert "Fine-tuning of half" in (workspace / "reports/index.html").read_text()
    (plot,) = json.loads(workspace.run("dvc", "plots", "show", "--json"))["data"][
        "reports/finetuning.csv"
    ]
    assert len(plot["content"]["data"]["values"]) == 2 * 150 + 1
    assert not list((workspace / ".pareflow/attempts").iterdir())


def test_only_a_speedup_variant_is_bound_to_the_host(workspace):
    workspace.set("prune.variants", {"quick": {"speedup": 1.2}, "half": {"ratio": 0.5}})

    def findings(host):
        assert not built(workspace.run("dvc", "repro", "probe", PAREFLOW_HOST=host))
        return [workspace.json(f"artifacts/probe/prune@{name}.json") for name in ("half", "quick")]

    here, there = findings("here"), findings("there")
    assert here[0] == there[0]
    assert workspace.json("artifacts/probe/export.json")["host"] is None
    assert (here[1]["host"]["name"], there[1]["host"]["name"]) == ("here", "there")


def test_a_smaller_input_is_quantized_scored_timed_and_shipped_at_its_size(workspace):
    workspace.set("prune.variants.half", {"size": 8, "finetune": {"minutes": 0.02}})
    workspace.set("quantize.variants", ["half"])
    workspace.set("measure.runtimes", ["onnxruntime"])
    workspace.build("dvc")
    rows = workspace.rows()
    dense, half = rows["dense", "onnxruntime"], rows["half", "onnxruntime"]
    assert (dense["input_size"], half["input_size"], half["precision"]) == ("16x16", "8x8", "int8")
    assert half["top1"] == dense["top1"] == "90.0"
    assert int(half["macs"]) < int(dense["macs"]) / 4
    assert "at 8×8" in (workspace / "reports/index.html").read_text()
