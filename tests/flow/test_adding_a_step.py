"""A new step is a stage and a script, as docs/architecture.md shows."""

import re
import shutil

import photographs
import pytest
from workspaces import CHECKOUT, built

SCRIPT = (
    "from pareflow.flow.step import Skip, run_step\n\ndef work(step):\n    {}\n\nrun_step(work)\n"
)


def add_step(workspace, name, body, deps=(), params=()):
    stage = f"""
  {name}:
    cmd: ${{python}} workflow/scripts/{name}.py
    params: {list(params)}
    deps: {[f"artifacts/probe/{name}.json", *deps]}
    outs: [artifacts/{name}]
"""
    install(workspace, name, stage, SCRIPT.format(body))


def install(workspace, name, stage, script):
    graph = workspace / "dvc.yaml"
    graph.write_text(graph.read_text().replace("\nstages:\n", f"\nstages:\n{stage}", 1))
    (workspace / f"workflow/scripts/{name}.py").write_text(script)


def test_the_documented_example_runs(workspace):
    section = (CHECKOUT / "docs/architecture.md").read_text().partition("## Adding a step")[2]
    stage, script = re.findall(r"```(?:yaml|python)\n(.*?)```", section, re.DOTALL)[:2]
    install(workspace, "operators", stage, script)
    output = workspace.run("snakemake", "--cores", "2", "artifacts/operators")
    assert built(output) == {"operators@dense", "operators@half"}
    assert workspace.json("artifacts/operators/half/counts.json")["Conv"] == 1
    workspace.assert_nothing_to_do()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("step.params.prune.variants", "reads `prune.variants`. Add that to its params"),
        ("step.input('export')", "reads from `export`. Add that to its deps"),
        ("step.photographs('evaluation')", "reads artifacts/data/evaluation. Add that to its deps"),
        (
            "import os; os.system('sed -i s/min_channels:.2/min_channels:\\\\ 3/ params.yaml')",
            "prune.min_channels changed while the step ran",
        ),
    ],
)
def test_a_step_cannot_depend_on_what_it_does_not_declare(workspace, body, message):
    add_step(
        workspace, "extra", body, deps=["artifacts/data/calibration"], params=["prune.min_channels"]
    )
    assert message in workspace.run("dvc", "repro", "extra", fails=True)
    assert not (workspace / "artifacts/extra").exists()


def test_a_skipped_step_passes_its_reason_on(workspace):
    add_step(workspace, "first", "raise Skip('there is no GPU')")
    add_step(workspace, "second", "step.input('first')", deps=["artifacts/first"])
    assert "second: skipped: there is no GPU" in workspace.run(
        "snakemake", "--cores", "1", "second"
    )
    receipt = workspace.json("artifacts/second/step.json")
    assert (receipt["status"], receipt["reason"]) == ("skipped", "there is no GPU")


def test_the_documented_backend_is_one_folder_and_one_line(workspace):
    section = (CHECKOUT / "docs/architecture.md").read_text().partition("## Adding a backend")[2]
    line, code = re.findall(r"```python\n(.*?)```", section, re.DOTALL)[:2]
    shutil.copytree(CHECKOUT / "src", workspace / "src")
    (folder := workspace / "src/pareflow/backends/opencv").mkdir()
    (folder / "__init__.py").touch()
    (folder / "backend.py").write_text(code)
    listing = folder.with_name("__init__.py")
    listing.write_text(listing.read_text().replace("BACKENDS = {\n", "BACKENDS = {\n" + line, 1))
    workspace.set("measure.runtimes", ["opencv"])
    workspace.build("snakemake")
    assert workspace.rows()["dense", "opencv"]["top1"] == "90.0"
    assert workspace.json("reports/recommended/recommended.json")["runtime"] == "opencv"
    photographs.write(workspace / "photo.jpg", "green")
    script = "import pareflow as p; print(p.Predictor('reports/recommended').classify('photo.jpg'))"
    assert workspace.run("python", "-c", script, PYTHONPATH="src").endswith("green\n")
