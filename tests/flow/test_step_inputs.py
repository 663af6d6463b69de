"""A step depends on the backends that it uses and on its defaults, and on no others."""

import shutil

import pytest
from workspaces import CHECKOUT

PROBE = "python", "-P", "workflow/scripts/probe.py"
SCORING = {"accuracy@dense", "accuracy@half", "latency", "reference"}


@pytest.fixture
def changed_by(workspace):
    """With every step on, the findings of the real probe that an edit changes."""
    shutil.copytree(CHECKOUT / "src", workspace / "src")
    for step in ("quantize", "engine", "paddle", "partition"):
        workspace.set(f"{step}.variants", ["dense"])
    workspace.set("partition.plans", {"even": "partitions/balanced.yaml"})
    workspace.set("measure", {"runtimes": ["onnxruntime", "openvino", "torch"]})
    workspace.set("prune.variants.fast", {"speedup": 1.2})

    def findings():
        workspace.run(*PROBE, PYTHONPATH="src")
        return {file.stem: file.read_text() for file in (workspace / "artifacts/probe").iterdir()}

    known = findings()

    def changed(edit):
        before = dict(known)
        edit(workspace / "src/pareflow")
        known.update(findings())
        return {name for name in known if known[name] != before[name]} - {"accuracy@fast"}

    return changed


def test_editing_one_backend_reruns_no_step_that_does_not_use_it(changed_by):
    def editing(backend, but=("__init__.py", "config.py", "int8.py", "attention.py")):
        def edit(package):
            for file in (package / "backends" / backend).rglob("*.py"):
                file.write_text(file.read_text() + ("" if file.name in but else "# edited\n"))

        return edit

    assert changed_by(editing("paddle")) == {"paddle", "accuracy@dense", "latency"}
    assert changed_by(editing("tensorrt")) == {"engine", "accuracy@dense", "latency"}
    assert changed_by(editing("torch")) == changed_by(editing("openvino")) == SCORING
    assert changed_by(editing("onnxruntime")) == SCORING | {"prune@fast", "partition_latency"}
    assert changed_by(editing("openvino", but=())) == SCORING | {"quantize@dense"}


def test_only_a_variant_that_is_timed_depends_on_how_models_are_timed(changed_by):
    def edit(package):
        with (package / "measure/interleave.py").open("a") as file:
            file.write("# edited\n")

    assert changed_by(edit) == {"prune@fast", "latency", "partition_latency"}


def test_a_description_shapes_nothing_and_a_default_does(changed_by):
    def replacing(file, old, new):
        def edit(package):
            text = (package / file).read_text()
            assert old in text
            (package / file).write_text(text.replace(old, new))

        return edit

    assert not changed_by(replacing("prune/config.py", "The most passes", "The passes"))
    changed = changed_by(replacing("measure/config.py", "2, ge=0.01", "3, ge=0.01"))
    assert {"latency", "partition_latency"} <= changed
    assert not {"model", "data", "export", "calibrate", "quantize@dense"} & changed
    assert changed_by(replacing("images/config.py", "Field(256,", "Field(99,")) >= {"data"}
