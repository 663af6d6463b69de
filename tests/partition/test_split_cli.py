import re

import numpy as np
import pytest
from awkward_models import write_case
from workspaces import Workspace

COMMAND = "pareflow", "split", "model.onnx", "plan.yaml", "-o", "out"


@pytest.fixture
def here(tmp_path):
    write_case("tensor_skips_part", tmp_path)
    (tmp_path / "plan.yaml").write_text("cuts: [b, c]")
    return Workspace(tmp_path)


def test_it_needs_no_torch_and_replaces_only_an_earlier_split(here):
    output = here.run(*COMMAND, "--inputs", "inputs.npz", PYTHONPROFILEIMPORTTIME="1")
    assert "3 parts equal the whole on inputs.npz. Optimiser off: bit for bit" in output
    assert " onnx\n" in output
    assert " torch\n" not in output

    (here / "plan.yaml").write_text("parts: 2")
    (here / "out/part_1.onnx.data").write_text("mine")
    here.run(*COMMAND)
    files = sorted(file.name for file in (here / "out").iterdir())
    assert files == ["manifest.json", "part_1.onnx", "part_1.onnx.data", "part_2.onnx"]
    again = here.run(*COMMAND[:2], "out/part_1.onnx", *COMMAND[3:], fails=True)
    assert "is a part of the split" in again
    (here / "out/manifest.json").write_text("{}")
    assert "which pareflow did not write" in here.run(*COMMAND, fails=True)


def test_the_list_of_cuts(here):
    assert re.search(r'\["b"\] +Tanh +2 +64 ', here.run(*COMMAND[:3], "--list"))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": np.ones((2, 4))}, "Did you mean 'x'?"),
        ({"x": np.ones((2, 5))}, "Got: 5 Expected: 4"),
        ({"x": np.array([None])}, "not a set of arrays"),
    ],
)
def test_bad_inputs_are_explained(here, arrays, message):
    np.savez(here / "inputs.npz", **arrays)
    output = here.run(*COMMAND, "--inputs", "inputs.npz", fails=True)
    assert message in output
    assert "Traceback" not in output
