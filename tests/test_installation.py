"""What the base install, which has no torch and no pipeline, can do."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata

import photographs
import pytest
from onnx_models import Builder, resnet
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from workspaces import CHECKOUT

from pareflow.images.preprocessing import Preprocessing

# As `pareflow`, with the modules in argv[1] missing.
WITHOUT = """
import json, sys
from importlib.machinery import PathFinder
absent, find = json.loads(sys.argv.pop(1)), PathFinder.find_spec
PathFinder.find_spec = lambda name, *where: None if name in absent else find(name, *where)
from pareflow.cli import main
main()
"""


@pytest.fixture(scope="module")
def absent():
    """Every top-level module that installing the base, and TensorRT, would not bring."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    pending, needed = [*project["dependencies"]], {"pareflow", "setuptools"}
    while pending:
        requirement = Requirement(pending.pop())
        name = canonicalize_name(requirement.name)
        if name == "onnxruntime":  # which may be the GPU's build
            name = canonicalize_name(metadata.packages_distributions()[name][0])
        if name not in needed and (
            not requirement.marker or requirement.marker.evaluate({"extra": ""})
        ):
            needed.add(name)
            pending += metadata.requires(name) or []
    assert not {"torch", "dvc", "snakemake"} & needed
    return [
        module
        for module, owners in metadata.packages_distributions().items()
        if not any(canonicalize_name(o) in needed or re.match("tensorrt|nvidia", o) for o in owners)
    ]


def test_it_quantizes_splits_builds_engines_and_times(absent, tmp_path):
    def pareflow(*arguments):
        command = [sys.executable, "-c", WITHOUT, json.dumps(absent), *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    b = Builder()
    b.save(tmp_path / "m.onnx", b.head(resnet(b)))
    photographs.textures(tmp_path, 8, Preprocessing(18, (16, 16)))
    shutil.copy(CHECKOUT / "partitions/balanced.yaml", tmp_path)
    for command in (
        "quantize m.onnx --images files --preprocessing {} -o out",
        "split m.onnx balanced.yaml -o parts",
        "split m.onnx --list",
        "engine m.onnx --cache out/calibration.cache -o out",
        "time m.onnx out/model.int8.onnx --seconds 0.01",
    ):
        result = pareflow(*command.split())
        assert result.returncode == 0, result.stderr
    for command in ("init new", "export timm:resnet18 -o out"):
        assert "with its `pipeline` extra" in pareflow(*command.split()).stderr
    assert not (tmp_path / "new").exists()
