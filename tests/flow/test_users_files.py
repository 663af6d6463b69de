"""A run loses none of the user's files, and a push gives away nothing of theirs."""

import platform
import re
import shutil

import pytest
from workspaces import TOOLS, Workspace, planned

STRAYS = (
    "reports/notes.txt",
    "reports/recommended/mine/serve.py",
    "artifacts/export/half/edited.onnx",
    "artifacts/data/evaluation/remarks",
)
BYSTANDERS = ("artifacts/notes.txt", "artifacts/probe/notes.txt", "artifacts/export/notes.txt")


def plant(workspace, names):
    for name in names:
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).write_text(f"mine: {name}")


def assert_untouched(workspace, names):
    assert [(workspace / name).read_text() for name in names] == [f"mine: {n}" for n in names]


def pushed(workspace, remote):
    workspace.run("dvc", "remote", "add", "--default", "shelf", str(remote))
    workspace.run("dvc", "push", "--run-cache")
    return b"".join(file.read_bytes() for file in remote.rglob("*") if file.is_file())


def snapshot(folder):
    """Snakemake keeps records of its own."""
    files = (f for f in folder.rglob("*") if ".snakemake" not in f.parts)
    return {f: f.is_file() and (f.stat().st_mtime_ns, f.read_bytes()) for f in files}


def test_a_file_among_the_outputs_stops_the_run_and_is_neither_deleted_nor_uploaded(
    workspace, tmp_path
):
    plant(workspace, STRAYS + BYSTANDERS)
    workspace.set("prune.variants.half.ratio", 0.75)
    # An experiment begins with a forced checkout, before any stage can object.
    for command in (*TOOLS.values(), ("dvc", "exp", "run")):
        output = workspace.run(*command, fails=True)
        assert re.search("no record of writing artifacts/.* and 1 more.* Move them out", output)
    workspace.run("dvc", "commit", "--force")
    assert b"mine: " not in pushed(workspace, tmp_path / "remote")
    assert_untouched(workspace, STRAYS + BYSTANDERS)


@pytest.mark.parametrize("tool", TOOLS)
def test_removing_a_variant_removes_only_what_its_steps_wrote(workspace, tool):
    shutil.copytree(workspace / "artifacts/export/half", workspace / "artifacts/export/backup")
    plant(workspace, mine := ("artifacts/export/half/edited.onnx", *BYSTANDERS))
    (workspace / "reports/summary.txt").write_text("edited")
    workspace.set("prune.variants", {"dense": {"ratio": 0}})
    workspace.build(tool)
    assert_untouched(workspace, mine)
    assert (workspace / "artifacts/export/backup/model.onnx").exists()
    assert not (workspace / "artifacts/export/half/model.onnx").exists()
    assert not (workspace / "artifacts/prune/half").exists()
    (replaced,) = workspace.root.glob(".pareflow/replaced/*/reports/summary.txt")
    assert replaced.read_text() == "edited"


def test_a_checkout_spares_a_file_in_the_folder_of_a_removed_variant(workspace):
    shutil.rmtree(workspace / "artifacts/export/half")
    workspace.build("dvc")  # DVC now knows the folder as one that it put there
    plant(workspace, ["artifacts/export/half/notes.txt"])
    workspace.set("prune.variants", {"dense": {"ratio": 0}})
    workspace.run("dvc", "checkout")
    assert_untouched(workspace, ["artifacts/export/half/notes.txt"])


@pytest.mark.parametrize("tool", TOOLS)
def test_a_file_saved_in_mid_run_is_kept(workspace, tool):
    script = workspace / "workflow/scripts/latency.py"
    saving = "open('reports/notes.txt', 'w').write('mine: reports/notes.txt')\nrun_step("
    script.write_text(script.read_text().replace("run_step(", saving))
    assert "no record of writing reports/notes.txt" in workspace.run(*TOOLS[tool], fails=True)
    assert_untouched(workspace, ["reports/notes.txt"])


def test_an_input_among_the_outputs_is_refused_before_anything_is_removed(workspace):
    shutil.copytree(workspace / "../photographs/evaluation", workspace / "artifacts/data/mine")
    (workspace / "link").symlink_to("artifacts/data/mine")
    params, before = (workspace / "params.yaml").read_text(), snapshot(workspace / "artifacts/data")
    for key, value, tool in (
        ("data.evaluation", "artifacts/data/mine", "dvc"),
        ("data.calibration", "link", "snakemake"),
        ("model", {"source": "artifacts/original/model.onnx"}, "dvc"),
        ("data.classes", "reports/recommended/classes.txt", "snakemake"),
    ):
        (workspace / "params.yaml").write_text(params)
        workspace.set(key, value)
        assert "is an input, and lies in" in workspace.run(*TOOLS[tool], fails=True)
    assert snapshot(workspace / "artifacts/data") == before
    assert (workspace / "artifacts/original/model.onnx").exists()
    assert (workspace / "reports/recommended/classes.txt").exists()


def test_reports_as_a_link_gets_a_remedy(workspace):
    (workspace / "reports").rename(workspace / "../published")
    (workspace / "reports").symlink_to("../published")
    for command in TOOLS.values():
        assert "Remove the link (rm 'reports')" in workspace.run(*command, fails=True)
    assert (workspace / "reports/index.html").exists()


def test_a_dry_run_changes_nothing(workspace):
    workspace.append("model.py", "\n")
    workspace.set("quantize.variants", ["dense"])
    (workspace / "dvc.lock").unlink()
    before = snapshot(workspace.root)
    assert {"model", "quantize@dense"} <= planned(workspace.run(*TOOLS["snakemake"], "-n"))
    assert snapshot(workspace.root) == before

    workspace.run("git", "checkout", "model.py", "params.yaml")
    before = snapshot(workspace.root)
    assert "Nothing to be done" in workspace.run(*TOOLS["snakemake"], "-n")
    assert snapshot(workspace.root) == before


def test_a_push_holds_no_photograph_and_not_the_machines_name(workspace, tmp_path):
    content = pushed(workspace, tmp_path / "remote")
    assert (workspace / "reports/index.html").read_bytes() in content
    content += b"".join(f.read_bytes() for f in workspace.root.glob(".dvc/cache/files/md5/*/*"))
    for role in ("calibration", "evaluation"):
        assert (workspace / f"artifacts/data/{role}/crops.bgr").read_bytes()[:48] not in content
    assert b"data:image" not in content
    alias = workspace.json("reports/metrics.json")["host"]
    assert re.fullmatch("host-[0-9a-f]{6}", alias)
    assert f'"{platform.node()}"'.encode() not in content

    (link,) = re.findall(r'<a href="(.*?)"', (workspace / "reports/index.html").read_text())
    assert "data:image/jpeg" in (workspace / "reports" / link).read_text()

    workspace.commit()
    workspace.run("git", "clone", "--quiet", ".", "../clone")
    clone = Workspace(workspace.root.with_name("clone"))
    clone.run("dvc", "pull")
    assert not (clone / "artifacts/data").exists()
    assert clone.build("snakemake") == {"data"}
    clone.assert_nothing_to_do()
