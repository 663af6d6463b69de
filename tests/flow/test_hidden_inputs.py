"""What a result depends on, beyond the files that params.yaml names."""

import os
import sys
from pathlib import Path

import torch
from workspaces import TOOLS, planned


def on_path(folder, program, script):
    folder.mkdir(exist_ok=True)
    (folder / program).write_text(f"#!/bin/sh\n{script}\n")
    (folder / program).chmod(0o755)
    return os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.environ["PATH"]])


def test_weights_that_the_function_opens_by_itself_are_watched(workspace):
    workspace.append(
        "model.py",
        "import torch\n"
        "def trained():\n"
        "    (model := build()).load_state_dict(torch.load('../weights.pt'))\n"
        "    return model\n",
    )
    workspace.set("model.source", "model:trained")
    workspace.set("model.weights", None)
    workspace.run("snakemake", "--cores", "1", "model")
    assert "model" not in planned(workspace.run(*TOOLS["snakemake"], "--dry-run"))

    before = workspace.json("artifacts/model/model.json")["tensors_sha256"]
    weights = torch.load(workspace / "../weights.pt")
    torch.save(weights | {"5.bias": weights["5.bias"] + 1}, workspace / "../weights.pt")
    workspace.run("dvc", "repro", "model")
    assert workspace.json("artifacts/model/model.json")["tensors_sha256"] != before


def test_a_step_skipped_for_a_broken_gpu_library_is_tried_again_after_the_repair(
    workspace, tmp_path
):
    (library := tmp_path / "libraries/tensorrt").mkdir(parents=True)
    (library / "__init__.py").write_text("raise ImportError('libnvinfer.so.10: no such file')")
    variables = {
        "PATH": on_path(tmp_path / "bin", "nvidia-smi", "echo 'NVIDIA L4, 580.65'"),
        "PYTHONPATH": str(library.parent),
    }
    workspace.set("engine.variants", ["dense"])
    command = "snakemake", "--cores", "1", "engine@dense"
    assert "engine@dense: skipped" in workspace.run(*command, **variables)
    assert not planned(workspace.run(*command, "--dry-run", **variables))
    (library / "__init__.py").write_text("")
    assert planned(workspace.run(*command, "--dry-run", **variables)) == {"engine@dense"}


def test_a_login_node_is_not_measured(workspace, tmp_path):
    """`make test-slurm` does the same with the real sinfo."""
    path = on_path(tmp_path / "bin", "sinfo", "echo 'worker1 worker1.cluster'")
    workspace.set("latency.batch_sizes", [2])
    output = workspace.run(*TOOLS["dvc"], fails=True, PATH=path)
    assert "latency: error: This is a Slurm login node" in output
    assert "--profile profiles/slurm" in output
