"""What the probe finds out about a model's function and a cluster."""

import h5py
import pytest
import torch
from safetensors.torch import save_file

from pareflow.flow.cluster import offers_a_gpu
from pareflow.flow.digests import Digests
from pareflow.flow.opened import files_opened_by

FUNCTION = """
import json, pathlib, h5py, safetensors, torch
SETTINGS = json.loads(pathlib.Path("settings.json").read_text())

def build():
    torch.load(max(pathlib.Path("runs").glob("*.pt")))
    safetensors.safe_open(pathlib.Path(__file__).with_name("head.safetensors"), "pt")
    h5py.File("stem.h5").close()
    with open("calls.log", "a") as log:
        print("called", file=log)
    if pathlib.Path("best.pt").exists():
        torch.load("best.pt")
    print("loaded")

if __name__ == "__main__":
    print("runs/never.bin")
"""


def test_the_files_that_a_function_opens_are_found_and_remembered(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "opening.py").write_text(FUNCTION)
    (tmp_path / "settings.json").write_text("{}")
    (tmp_path / "runs").mkdir()
    torch.save({}, "runs/1.pt")
    (tmp_path / "runs/never.bin").touch()
    save_file({"bias": torch.ones(1)}, "head.safetensors")
    h5py.File("stem.h5", "w").close()
    digests = Digests()

    def opened():
        return list(map(str, files_opened_by("opening:build", {}, digests)))

    assert opened() == opened() == ["head.safetensors", "runs/1.pt", "settings.json", "stem.h5"]
    assert (tmp_path / "calls.log").read_text() == "called\n"
    for later in ("runs/2.pt", "best.pt"):
        torch.save({}, later)
        assert later in opened()


@pytest.mark.parametrize(
    ("listing", "is_chosen", "expected"),
    [
        ("main* gpu:a100:4(S:0-1)", False, True),
        ("main* mps:100,gpu:2", False, True),
        ("main* (null)\nother shard:8,gpu:1", False, False),
        ("other nic:1,gres:gpu:1", True, True),
        ("gpu* (null)", False, False),
        ("main* gpumem:8", False, False),
    ],
)
def test_a_gpu_is_found_among_a_partitions_other_resources(listing, is_chosen, expected):
    assert offers_a_gpu(listing, is_chosen) == expected
