"""Kills, damage and edits in mid-run never pass as done."""

import hashlib
import os
import shutil
import signal
import subprocess
import time

import pytest
from ruamel.yaml import YAML
from workspaces import TOOLS, Workspace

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


@pytest.mark.parametrize("content", ["", "schema: '2.0'\nstages:\n  model:\n    cmd: [", None])
def test_an_idle_snakemake_mends_dvc_lock(workspace, content):
    whole = (workspace / "dvc.lock").read_text()
    cut_short = whole.partition("  report:\n    cmd")[0]
    (workspace / "dvc.lock").write_text(cut_short if content is None else content)
    assert "Nothing to be done" in workspace.run(*TOOLS["snakemake"])
    mended = YAML().load(workspace / "dvc.lock")
    assert dict(mended["stages"]) == dict(YAML().load(whole)["stages"])


def on_a_small_disk(folder, kilobytes, *command):
    """A real one, mounted for this command alone."""
    mounting = f'mount -t tmpfs -o size={kilobytes}k tmpfs {folder} && exec "$@"'
    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("needs user namespaces")
    return "unshare", "--map-root-user", "--mount", "sh", "-c", mounting, "sh", *command


def test_a_disk_that_fills_while_dvc_writes_fails_the_run_and_the_next_mends_it(
    workspace, tmp_path
):
    workspace.set("report.min_agreement", 90)
    command = on_a_small_disk(".dvc/cache/files", 16, *TOOLS["snakemake"])
    shutil.move(workspace / ".dvc/cache/files", tmp_path / "lost")
    (workspace / ".dvc/cache/files").mkdir()
    output = workspace.run(*command, fails=True)
    assert "make room" in output.lower()
    assert "Traceback" not in output

    workspace.build("snakemake")
    workspace.run("dvc", "remote", "add", "--default", "shelf", str(tmp_path / "remote"))
    workspace.commit()
    workspace.run("dvc", "push")
    workspace.run("git", "clone", "--quiet", ".", "../clone")
    clone = Workspace(workspace.root.with_name("clone"))
    clone.run("dvc", "pull")
    assert clone.rows() == workspace.rows()


@pytest.mark.parametrize("tool", TOOLS)
def test_a_disk_that_fills_in_a_step_gets_one_line_and_a_log_with_more(workspace, tool):
    workspace.set("report.min_agreement", 90)
    output = workspace.run(*on_a_small_disk(".pareflow/drafts", 8, *TOOLS[tool]), fails=True)
    assert "report: error: The disk is full." in output
    assert "Traceback" not in output
    assert "Traceback" in (workspace / ".pareflow/logs/report.log").read_text()
    assert (
        "INFO built artifacts/prune/half"
        in (workspace / ".pareflow/logs/prune@half.log").read_text()
    )


def test_ctrl_c_while_a_step_is_importing_gets_one_line(workspace):
    script = workspace / "workflow/scripts/report.py"
    script.write_text(f"import os, signal\nos.killpg(0, signal.SIGINT)\n{script.read_text()}")
    output = workspace.run(*TOOLS["dvc"], fails=True)
    assert "report: interrupted" in output
    assert "Traceback" not in output


def test_a_file_that_dvcignore_would_lose_is_named(workspace):
    script = workspace / "workflow/scripts/report.py"
    more = "    (step.output / 'extra.txt').touch()\n\n\nrun_step("
    script.write_text(script.read_text().replace("\n\nrun_step(", more))
    assert ".dvcignore hides reports/extra.txt" in workspace.run(*TOOLS["snakemake"], fails=True)
