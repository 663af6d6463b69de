"""An edit reruns what depends on it and nothing else, whichever tool runs."""

import html
import re
import shutil

import photographs
import pytest
from dvc.repo import Repo
from workspaces import CHECKOUT, TOOLS, Workspace, built, planned

from pareflow.flow.pipeline import Pipeline

HALF = {"prune@half", "export@half", "accuracy@half", "latency", "report"}
SCORING = {"reference", "accuracy@dense", "accuracy@half", "report"}


def test_the_report_has_the_right_numbers_and_neither_tool_redoes_it(workspace):
    rows = workspace.rows()
    assert len(rows) == 4
    for runtime in ("onnxruntime", "torch"):
        dense, half = rows["dense", runtime], rows["half", runtime]
        assert [float(dense[key]) for key in ("top1", "agreement", "speedup")] == [90, 100, 1]
        assert (int(dense["macs"]), int(half["macs"])) == (16 * (27 * 196 + 6), 8 * (27 * 196 + 6))
        ratio = float(dense["latency_ms"]) / float(half["latency_ms"])
        assert float(half["speedup"]) == pytest.approx(ratio, rel=0.05)
        assert (workspace / half["file"]).exists()
    assert workspace.json("reports/metrics.json")["top1"] == 90
    ending = workspace.run(*TOOLS["snakemake"]).partition("Nothing to be done")[2]
    assert "Keep the original" in ending
    assert ending.endswith(f"The report is {workspace / 'reports/index.html'}\n")
    workspace.assert_nothing_to_do()
    assert workspace.run("git", "status", "--porcelain") == ""


def test_the_pages_three_lines_run_the_recommended_model_anywhere(workspace):
    page = (workspace / "reports/index.html").read_text()
    lines = html.unescape(re.search("<pre>(.*?)</pre>", page, re.DOTALL)[1])
    elsewhere = Workspace(workspace.root.with_name("elsewhere"))
    shutil.copytree(workspace / "reports/recommended", elsewhere / "reports/recommended")
    shutil.copy(workspace / "model.py", elsewhere.root)  # should PyTorch have been the faster
    photographs.write(elsewhere / "photo.jpg", "green")
    assert (len(lines.splitlines()), elsewhere.run("python", "-c", lines)) == (3, "green\n")


def test_our_reading_of_dvc_yaml_is_dvcs_own(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    workspace.set("prune.variants.très mince", {"ratio": 1e-1})
    ours = Pipeline.load().stages
    with Repo() as repo:
        theirs = {
            stage.addressing: stage for stage in repo.index.stages if not stage.always_changed
        }
        assert theirs.keys() == ours.keys()
        for name, stage in theirs.items():
            files = [dep.def_path for dep in stage.deps if dep not in stage.params]
            assert stage.cmd == ours[name].command
            assert files == [str(dep) for dep in ours[name].deps]
            assert [out.def_path for out in stage.outs] == [str(ours[name].output)]
            seen = {k: v for p in stage.params for k, v in p.read_params().items()}
            assert seen | ours[name].probed == ours[name].params


@pytest.mark.parametrize(("editing", "undoing"), [("dvc", "snakemake"), ("snakemake", "dvc")])
def test_one_value_is_edited_under_one_tool_and_put_back_under_the_other(
    workspace, editing, undoing
):
    before = workspace.rows()
    workspace.set("prune.variants.half.ratio", 0.75)
    assert workspace.build(editing) == HALF
    assert int(workspace.rows()["half", "torch"]["macs"]) == 4 * (27 * 196 + 6)
    workspace.assert_nothing_to_do()

    workspace.set("prune.variants.half.ratio", 0.5)
    assert workspace.build(undoing) == set()  # from DVC's cache
    assert workspace.rows() == before
    workspace.assert_nothing_to_do()


def test_snakemake_rebuilds_an_undone_edit_that_the_cache_has_forgotten(workspace):
    workspace.set("latency.batch_sizes", [2])
    assert workspace.build("dvc") == {"latency", "report"}
    workspace.set("latency.batch_sizes", [1])
    shutil.rmtree(workspace / ".dvc/cache/runs")
    (workspace / "dvc.lock").unlink()
    assert built(workspace.run("snakemake", "--cores", "1", "reports/index.html")) == {
        "latency",
        "report",
    }
    assert workspace.rows()["half", "torch"]["batch"] == "1"


def test_going_back_to_other_photographs_crops_them_and_restores_the_rest(workspace):
    workspace.set("data.calibration_images", 3)
    workspace.run("snakemake", "--cores", "2", "prune@half")
    workspace.set("data.calibration_images", 4)
    assert workspace.build("snakemake") == {"data"}


@pytest.mark.parametrize("tool", TOOLS)
def test_editing_library_code_reruns_the_steps_that_import_it(workspace, tool):
    shutil.copytree(CHECKOUT / "src", workspace / "src")  # as in a clone
    workspace.append("src/pareflow/report/drawing.py", '\n_STYLE["axes.facecolor"] = "#abcdef"\n')
    assert workspace.build(tool) == {"report"}
    assert "#abcdef" in (workspace / "reports/index.html").read_text()
    workspace.assert_nothing_to_do()


def test_a_new_photograph_is_scored_and_nothing_is_pruned_or_timed(workspace):
    photographs.write(workspace / "../photographs/evaluation/blue/new.png", "red", seed=7)
    assert workspace.build("dvc") == {"data", *SCORING}
    assert float(workspace.rows()["dense", "torch"]["top1"]) == pytest.approx(900 / 11, abs=0.01)


def test_a_changed_calibration_photograph_leaves_unchanged_models_exports_alone(workspace):
    photographs.write(workspace / "../photographs/calibration/red/0.png", "red", seed=7)
    assert workspace.build("dvc") == {"data", "prune@dense", "prune@half", "latency", *SCORING}
    workspace.assert_nothing_to_do()


@pytest.mark.parametrize(
    ("file", "stale"),
    [
        ("model.py", {"model"}),
        ("../weights.pt", {"model"}),
        ("classes.txt", {"data"}),
        ("../photographs/evaluation/white/0.png", {"data"}),
        ("workflow/scripts/export.py", {"export@dense", "export@half"}),
        ("src/pareflow/prune/surgery.py", {"prune@dense", "prune@half"}),
        ("src/pareflow/measure/scoring.py", SCORING - {"report"}),
        ("src/pareflow/backends/torch/backend.py", SCORING - {"report"} | {"latency"}),
        ("src/pareflow/report/index.html.jinja", {"report"}),
        ("src/pareflow/cli/models.py", set()),
    ],
)
def test_each_kind_of_input_is_watched(workspace, file, stale):
    shutil.copytree(CHECKOUT / "src", workspace / "src")
    workspace.append(file, "\n")
    plan = workspace.run(*TOOLS["snakemake"], "--dry-run").splitlines()
    assert {line.split(": ")[1] for line in plan if line.endswith(" changed")} == stale


def test_without_an_unpruned_variant_the_original_is_the_baseline(workspace):
    workspace.set("prune.variants", {"half": {"ratio": 0.5, "repair": "none"}})
    assert workspace.build("snakemake") == {"latency", "report"}
    rows = workspace.rows()
    assert {variant for variant, _ in rows} == {"original", "half"}
    assert float(rows["original", "onnxruntime"]["top1"]) == 90
    assert [folder.name for folder in (workspace / "artifacts/export").iterdir()] == ["half"]
    workspace.assert_nothing_to_do()


def test_a_fresh_step_can_be_forced(workspace):
    assert built(workspace.run(*TOOLS["snakemake"], "--forcerun", "latency")) == {
        "latency",
        "report",
    }
    workspace.assert_nothing_to_do()


@pytest.mark.parametrize("tool", TOOLS)
def test_bad_params_stop_the_run_before_any_work(workspace, tool):
    workspace.set("prune.variants.half.ratio", 0.75)
    workspace.set("latency.secnds", 1)
    output = workspace.run(*TOOLS[tool], fails=True)
    assert "latency.secnds: unknown key. Did you mean 'seconds'?" in output
    assert "Traceback" not in output
    assert built(output) == set()


def test_the_models_that_a_step_is_asked_for_are_an_input(workspace):
    shutil.copytree(CHECKOUT / "src", workspace / "src")
    workspace.append("src/pareflow/params/usage.py", "\nmodels_of = lambda *_: []\n")
    assert "model" in planned(workspace.run(*TOOLS["snakemake"], "--dry-run"))
