"""What the pipeline knows of a model's function, of a cluster, and of its own files."""

from pathlib import Path

import h5py
import pytest
import torch
from dvc.fs import localfs
from dvc.ignore import DvcIgnoreFilter
from safetensors.torch import save_file
from workspaces import CHECKOUT

from pareflow.backends import FLOAT_BACKENDS, INT8_BACKENDS
from pareflow.backends.paddle.record import FLOAT, INT8, PaddleFiles, PaddleRecord
from pareflow.backends.tensorrt.cuda.driver import Gpu
from pareflow.backends.tensorrt.record import Fingerprint, engine_name, record_of
from pareflow.flow.cluster import Cluster, Node, offers_a_gpu
from pareflow.flow.digests import Digests
from pareflow.flow.opened import files_opened_by
from pareflow.measure.host import describe_host
from pareflow.models.card import DESCRIPTION, TENSORS
from pareflow.models.recommended import _plain
from pareflow.quantize.scheme import find_scheme
from pareflow.report.folder import NAMES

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
    files = [*engines, *map(record_of, engines)]
    files += [Path("artifacts/prune/dense", name) for name in (TENSORS, DESCRIPTION)]
    files += [
        Path("artifacts/quantize/dense", find_scheme(n).file)
        for n in {*INT8_BACKENDS} & {*FLOAT_BACKENDS}
    ]
    paddle = Path("artifacts/paddle/dense")
    files += [
        *PaddleFiles.of(paddle / FLOAT),
        *PaddleFiles.of(paddle / INT8),
        paddle / PaddleRecord.FILE,
    ]
    for file in files:
        places = [file, *(Path("reports", name, _plain(file.name)) for name in NAMES[-3:])]
        if file.parts[1] != "paddle":
            places.append(Path("artifacts/search/search-1", *file.parts[3:]))
        for place in places:
            assert not ignore.is_ignored_file(str(CHECKOUT / place))
            assert ignore.is_ignored_file(str(CHECKOUT / place.with_name("notes.txt")))


def test_a_node_is_remembered_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    node = Node(name="n1", cpus=2, gpus=0, host=describe_host())
    monkeypatch.setattr("pareflow.flow.cluster._ask", lambda options, last: node)
    assert Node.remembered() is None
    assert Cluster.find({}, ask=True).node == Node.remembered() == node
