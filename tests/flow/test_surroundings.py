"""What the pipeline knows of a model's function, of a cluster, and of its own files."""

from pathlib import Path

import h5py
import pytest
import torch
from dvc.fs import localfs
from dvc.ignore import DvcIgnoreFilter
from safetensors.torch import save_file
from workspaces import CHECKOUT

from pareflow.backends.catalogue import Version, int8_versions
from pareflow.backends.paddle.record import FLOAT, INT8
from pareflow.backends.tensorrt.cuda.driver import Gpu
from pareflow.backends.tensorrt.record import Fingerprint, engine_name
from pareflow.flow.cluster import offers_a_gpu
from pareflow.flow.digests import Digests
from pareflow.flow.opened import files_opened_by

FUNCTION = """
import json, pathlib, h5py, safetensors.torch, torch
SETTINGS = json.loads(pathlib.Path("settings.json").read_text())

def build():
    torch.load(max(pathlib.Path("runs").glob("*.pt")))
    safetensors.torch.load_file(pathlib.Path(__file__).with_name("head.safetensors"))
    h5py.File("stem.h5").close()
    with open("calls.log", "a") as log:
        print("called", file=log)
    if pathlib.Path("best.pt").exists():
        torch.load("best.pt")
    print("loaded")
"""


def test_the_files_that_a_function_opens_are_found_and_remembered(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "opening.py").write_text(FUNCTION)
    (tmp_path / "settings.json").write_text("{}")
    (tmp_path / "runs").mkdir()
    torch.save({}, "runs/1.pt")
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


def test_dvc_sees_the_files_of_every_runtime_that_can_be_recommended():
    """The pipeline's own tests cannot build an engine, nor make each runtime win."""
    ignore = DvcIgnoreFilter(localfs, str(CHECKOUT))
    host = Fingerprint.here(Gpu("NVIDIA L4", "8.9"), "tensorrt_rtx", "1.7.0").folder
    engines = [Path("artifacts/engine/my variant", host, engine_name(p)) for p in ("fp16", "int8")]
    versions = [
        *(Version("", "tensorrt", "", engine) for engine in engines),
        *int8_versions("", Path("artifacts/quantize/dense")),
        Version("", "torch", "fp32", Path("artifacts/prune/dense")),
        Version("", "paddle", "fp32", Path("artifacts/paddle/dense", FLOAT)),
        Version("", "paddle", "int8", Path("artifacts/paddle/dense", INT8)),
    ]
    for file in (file for version in versions for file in version.files):
        for place in (file, Path("reports/recommended", file.name)):
            assert not ignore.is_ignored_file(str(CHECKOUT / place))
            assert ignore.is_ignored_file(str(CHECKOUT / place.with_name("notes.txt")))
