"""Kills, damage and edits in mid-run never pass as done."""

import hashlib
import os
import shutil
import signal
import time

import pytest
from workspaces import TOOLS

# Holds the report step after its files are written and before its receipt is.
PAUSE = """
    import os, pathlib, time
    if "PAUSE" in os.environ:
        pathlib.Path("../paused").touch()
        while pathlib.Path("../paused").exists():
            time.sleep(0.02)


run_step("""


@pytest.fixture
def pause(workspace):
    """Start a tool, and return its process once it is in mid-step."""
    script = workspace / "workflow/scripts/report.py"
    script.write_text(script.read_text().replace("\n\n\nrun_step(", PAUSE))
    processes = []

    def start(tool):
        processes.append(process := workspace.start(*TOOLS[tool], PAUSE="1"))
        deadline = time.monotonic() + 300
        while not (workspace / "../paused").exists():
            assert process.poll() is None, process.stdout.read()
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return process

    yield start
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("killed", "following"),
    [("dvc", "snakemake"), ("snakemake", "snakemake"), ("snakemake", "dvc")],
)
def test_the_run_after_kill_9_recovers(workspace, pause, killed, following):
    before = workspace.rows()
    process = pause(killed)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert not (workspace / "reports/step.json").exists()
    assert workspace.build(following) == {"report"}
    assert workspace.rows() == before
    workspace.assert_nothing_to_do()


def test_a_second_snakemake_is_refused_and_the_first_ends_well(workspace, pause):
    process = pause("snakemake")
    assert "other Snakemake run" in workspace.run(*TOOLS["snakemake"], fails=True)
    (workspace / "../paused").unlink()
    process.communicate()
    assert process.returncode == 0


def test_params_edited_during_a_run_are_not_recorded_as_built(workspace, pause):
    process = pause("snakemake")
    workspace.set("latency.batch_sizes", [2])
    (workspace / "../paused").unlink()
    process.communicate()
    assert workspace.build("dvc") == {"latency", "report"}
    assert workspace.rows()["half", "torch"]["batch"] == "2"


@pytest.mark.parametrize("tool", TOOLS)
def test_damage_is_found_even_with_size_and_time_unchanged(workspace, tool):
    workspace.assert_nothing_to_do()  # so that both tools remember the healthy files
    file = workspace / "artifacts/export/half/model.onnx"
    healthy, status = file.read_bytes(), file.stat()
    file.write_bytes(healthy[::-1])
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    (workspace / "artifacts/latency/timings.json").unlink()
    (workspace / "artifacts/prune/dense/step.json").write_text("{")
    workspace.build(tool)
    assert file.read_bytes() == healthy
    assert workspace.json("artifacts/latency/timings.json")["baseline"] == "dense"
    workspace.assert_nothing_to_do()


def test_damage_is_rebuilt_when_there_is_no_cache_to_restore_from(workspace):
    workspace.run("rm", "-rf", ".dvc/cache")
    (workspace / "reports/index.html").write_text("")
    assert workspace.build("snakemake") == {"report"}
    workspace.assert_nothing_to_do()


@pytest.mark.parametrize("tool", TOOLS)
def test_a_damaged_file_in_dvcs_cache_is_replaced(workspace, tool):
    healthy = (workspace / "reports/results.csv").read_bytes()
    name = hashlib.md5(healthy).hexdigest()
    cached = workspace / f".dvc/cache/files/md5/{name[:2]}/{name[2:]}"
    cached.unlink()
    cached.write_bytes(healthy[:50])
    cached.chmod(0o444)  # DVC takes a read-only file on trust
    shutil.rmtree(workspace / "reports")
    if tool == "dvc":
        assert "damaged copy of reports" in workspace.run(*TOOLS[tool], fails=True)
    assert workspace.build(tool) == {"report"}
    assert cached.read_bytes() == (workspace / "reports/results.csv").read_bytes() == healthy


def test_an_idle_snakemake_makes_up_for_a_missed_commit(workspace):
    workspace.run("rm", "-rf", "dvc.lock", ".dvc/cache")
    workspace.assert_nothing_to_do()


def test_a_later_step_refuses_a_model_whose_code_changed_since_the_probe(workspace):
    workspace.append("model.py", "nn.ReLU = nn.Tanh\n")
    output = workspace.run("dvc", "repro", "--force", "--single-item", "export@half", fails=True)
    assert "export.json is out of date" in output


def test_code_that_the_probe_cannot_follow_is_refused(workspace):
    (workspace / "vendor").mkdir()
    (workspace / "vendor/backbone.py").touch()
    workspace.append("model.py", "import sys\nsys.path.append('vendor')\nimport backbone\n")
    output = workspace.run(*TOOLS["snakemake"], fails=True)
    assert "backbone.py would go unnoticed" in output
    assert "model: failed" in output
    assert len(output.splitlines()) < 8
