"""DVC's experiments, comparisons and remotes."""

import csv
import json
import re
import shutil

import pytest
from workspaces import CHECKOUT, TOOLS, Workspace, built, readme_commands


def experiments(workspace):
    table = csv.DictReader(workspace.run("dvc", "exp", "show", "--csv").splitlines())
    return {row["Experiment"]: row for row in table}


def test_the_readmes_experiment_is_shown_compared_and_plotted(workspace):
    cheaper = {"prune.variants.light.macs=0.6": "latency.batch_sizes=[64]", "light\\.": "half"}
    *_, ran, table, compared = (
        workspace.run(*words) for words in readme_commands("dvc repro", cheaper)
    )
    assert built(ran) == {"latency", "report"}
    metrics = workspace.json("reports/metrics.json")
    name, shown = next(each for each in experiments(workspace).items() if each[0])
    assert (shown["latency.batch_sizes"], shown["host"]) == ("[64]", metrics["host"])
    assert float(shown["half.speedup"]) == metrics["half"]["speedup"]
    assert re.search(rf"{name}.* {metrics['half']['speedup']:g} ", table)
    assert max(map(len, table.splitlines())) <= 120
    assert re.search(rf"workspace +{name}", compared)
    assert f"{float(workspace.rows()['half', 'torch']['top1']):.1f}%" in compared

    plot = json.loads(workspace.run("dvc", "plots", "diff", "--json"))["data"][
        "reports/frontier.csv"
    ]
    points = {(point["rev"], point["variant"]) for point in plot[0]["content"]["data"]["values"]}
    assert points == {(rev, name) for rev in ("HEAD", "workspace") for name in ("dense", "half")}
    workspace.assert_nothing_to_do()


def test_a_queued_experiment_runs_its_own_code_and_finds_untracked_files(workspace):
    shutil.copytree(CHECKOUT / "src", workspace / "src")
    workspace.append("src/pareflow/report/tables.py", "\nMAX_METRICS = 4\n")
    workspace.commit()
    workspace.run(
        "dvc", "exp", "run", "--queue", "-n", "queued", "-S", "+data.evaluation_images=10"
    )
    workspace.append("src/pareflow/report/tables.py", "\nraise SystemExit('the wrong copy')\n")
    workspace.run("dvc", "exp", "run", "--run-all")
    shown = experiments(workspace)["queued"]
    assert (shown["data.evaluation_images"], float(shown["top1"])) == ("10", 90)
    assert shown["half.top1"] == ""


@pytest.mark.parametrize("tool", TOOLS)
def test_another_host_pulls_the_models_and_measures_again(workspace, tmp_path, tool):
    workspace.run("dvc", "remote", "add", "--default", "shelf", str(tmp_path / "remote"))
    workspace.commit()
    workspace.run("dvc", "push", "--run-cache")
    workspace.run("git", "clone", "--quiet", ".", "../clone")
    clone = Workspace(workspace.root.with_name("clone"))
    clone.run("dvc", "pull", "--run-cache")
    assert clone.rows() == workspace.rows()

    measured = clone.build(tool, PAREFLOW_HOST="elsewhere")
    assert measured == {"data", "reference", "accuracy@dense", "accuracy@half", "latency", "report"}
    assert {row["host"] for row in clone.rows().values()} == {"elsewhere"}
    assert clone.json("reports/metrics.json")["host"] == "elsewhere"


def test_a_step_run_alone_cannot_file_its_timings_under_another_host(workspace):
    command = ("dvc", "repro", "--force", "--single-item", "latency")
    output = workspace.run(*command, fails=True, PAREFLOW_HOST="elsewhere")
    assert "host.json is out of date" in output
