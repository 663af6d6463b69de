import os
import shutil
import sys
import zipfile
from dataclasses import replace

import networks
import numpy as np
import onnx
import photographs
import pytest
from onnx_models import Builder, resnet
from typer.testing import CliRunner
from workspaces import CHECKOUT, Workspace, readme_commands

from pareflow.cli import app
from pareflow.measure.timings import Timings
from pareflow.models.artifact import checkpoint_artifact
from pareflow.models.checkpoint import load_checkpoint, save_checkpoint
from pareflow.models.metadata import read_card
from pareflow.models.recommended import pack


@pytest.fixture
def here(tmp_path):
    (tmp_path / "here").mkdir()
    shutil.copy(CHECKOUT / "tests/networks.py", tmp_path / "here")
    return Workspace(tmp_path / "here")


def refusal(here, *arguments):
    output = here.run("pareflow", *arguments, fails=True)
    assert "Traceback" not in output
    return output


def write_onnx(file, signature, body="y = Relu(x)"):
    header = '<ir_version: 9, opset_import: ["" : 18]>'
    onnx.save(onnx.parser.parse_model(f"{header} graph {signature} {{ {body} }}"), file)


def test_the_readmes_single_steps(here):
    photographs.write_classes(here / "photos", {"red": 3, "blue": 3})
    shutil.copytree(CHECKOUT / "partitions", here / "partitions")
    tiny = {
        "timm:resnet18.tv_in1k": "networks:chain --preprocessing '{crop: 16}'",
        "pareflow time": "pareflow time --seconds 0.01",
    }
    output = "".join(here.run(*words) for words in readme_commands("pareflow split", tiny))
    assert "agrees with the original on" in output
    made = {file.name for file in (here / "out").rglob("*")}
    assert made >= {"model.int8.onnx", "manifest.json", "model.int8.engine", "model.pdmodel"}
    most = 0.5 * networks.load("chain").cost().macs
    assert load_checkpoint(here / "out/half", trust=True).cost().macs <= most


def test_export_a_checkpoint_then_time_it(here, monkeypatch):
    save_checkpoint(networks.load("chain"), here / "out/half")
    (here / "out/half/notes.txt").write_text("mine")
    monkeypatch.chdir(here.root)
    CliRunner().invoke(
        app, ["export", "out/half", "--trust", "-o", "out/half"], catch_exceptions=False
    )
    assert (here / "out/half/notes.txt").read_text() == "mine"
    assert read_card(here / "out/half/model.onnx").preprocessing.crop == (16, 16)

    models, options = (
        ["out/half/model.onnx"] * 2,
        ("--batch", "1", "--batch", "3", "--threads", "1"),
    )
    table = here.run("pareflow", "time", *models, *options, "--seconds", "0.01", "-o", "timed")
    timings = Timings.read(here / "timed/timings.json").timings
    assert [(timing.batch, timing.threads) for timing in timings] == [
        (1, 1),
        (1, 1),
        (3, 1),
        (3, 1),
    ]
    assert all(f"{np.median(timing.samples_ms):.3f}" in table for timing in timings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--macs", "0.5"], "Give a folder of photographs with --images"),
        (["--images", "."], "exactly one of ratio, macs and speedup"),
        (["--macs", "0.5", "--batch", "8"], "say how speedup is measured"),
        (["--size", "auto"], "`size: auto` needs a budget"),
        (["--size", "small"], "'small' is not a side such as 160"),
        (["--size", "[8, 300]"], "8×300 is larger than the model's own, 224×224"),
        (["--size", "8", "--finetune", "{epochs: 2, minutes: 1}"], "epochs or minutes, not both"),
        (["--macs", "50"], "macs: 50.0 is too large"),
        (["--macs", "0.5", "--finetune", "{epoch: 1}"], "Did you mean 'epochs'"),
    ],
)
def test_prune_refuses_with_the_cause(here, options, message):
    assert message in refusal(here, "prune", "networks:chain", *options, "-o", "out")


def test_output_never_replaces_a_file_that_is_not_ours(here):
    (here / "model.safetensors").write_text("the user's only copy")
    output = refusal(
        here, "prune", "networks:chain", "--ratio", "0.5", "--repair", "none", "-o", "."
    )
    assert "model.safetensors, which pareflow did not write" in output
    assert (here / "model.safetensors").read_text() == "the user's only copy"


def test_time_keeps_a_timings_file_that_is_not_ours(here):
    write_onnx(here / "m.onnx", "(float[2, 3] x) => (float[2, 3] y)")
    (here / "timings.json").write_text("[1]")
    assert "did not write" in refusal(here, "time", "m.onnx", "-o", ".")


def test_a_write_that_fails_leaves_the_earlier_files(here):
    b = Builder()
    b.save(here / "m.onnx", b.head(resnet(b)))
    split = f"pareflow split m.onnx '{CHECKOUT}/partitions/balanced.yaml' -o out"
    here.run("sh", "-c", split)
    before = {file: file.read_bytes() for file in here.root.rglob("*") if file.is_file()}
    output = here.run("sh", "-c", f"trap '' XFSZ; ulimit -f 4; {split}", fails=True)
    assert "File too large" in output
    assert "Traceback" not in output
    assert {file: file.read_bytes() for file in here.root.rglob("*") if file.is_file()} == before


def test_time_takes_any_onnx_file(here):
    signature = "(float[N, L] x, int64[N, L] mask, float scale) => (float[N, L] y)"
    write_onnx(here / "[b]free.onnx", signature, "m = Cast <to = 1> (mask)\n y = Sum(x, m, scale)")
    assert "--shape x=" in refusal(here, "time", "[b]free.onnx")
    shapes = ("--shape", "x=2x5", "--shape", "mask=2x5")
    assert "[b]free.onnx" in here.run(
        "pareflow", "time", "[b]free.onnx", *shapes, "--seconds", "0.01"
    )


def test_time_compares_models_with_other_inputs_and_precisions(here):
    write_onnx(here / "free.onnx", "(float[N, L] x) => (float[N, L] y)")
    write_onnx(here / "half.onnx", "(float16[1, 3] z) => (float16[1, 3] y)", "y = Relu(z)")
    options = ("--shape", "x=1x3", "--seconds", "0.01", "-o", ".")
    here.run("pareflow", "time", "free.onnx", "half.onnx", *options)
    assert [t.precision for t in Timings.read(here / "timings.json").timings] == ["fp32", "fp16"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["two.onnx", "--batch", "3"], "Got: 3 Expected: 2"),
        (["two.onnx", "four.onnx"], "batch sizes differ (two.onnx: 2, four.onnx: 4)"),
        (["two.onnx", "--shape", "z=2x3"], "no input 'z'"),
        (["two.onnx", "--shape", "2x3"], "not of the form"),
        (["networks.py"], "cannot load networks.py"),
        (["absent.onnx"], "does not exist"),
    ],
)
def test_time_refuses_with_the_cause(here, arguments, message):
    write_onnx(here / "two.onnx", "(float[2, 3] x) => (float[2, 3] y)")
    write_onnx(here / "four.onnx", "(float[4, 3] x) => (float[4, 3] y)")
    assert message in refusal(here, "time", *arguments)


def test_init_from_a_wheel_on_a_machine_where_git_knows_nobody(here):
    here.run("sh", "-c", f'cd "{CHECKOUT}" && hatchling build -t wheel -d "{here.root}"')
    zipfile.ZipFile(next(here.root.glob("*.whl"))).extractall(here / "site")
    machine = {"PYTHONPATH": str(here / "site"), "GIT_CONFIG_GLOBAL": os.devnull}
    assert (here / "site/pareflow/template/Snakefile").exists()
    here.run(sys.executable, "-m", "pareflow", "init", "new", **machine)

    workspace = Workspace(here / "new")
    assert workspace.run("dvc", "config", "core.analytics").strip() == "false"
    assert "prune@tiny" in workspace.run("snakemake", "--cores", "4", "reports/", "-n", **machine)
    assert "timm:resnet18.tv_in1k" in workspace.run("dvc", "exp", "show", "--csv", **machine)
    assert workspace.run("git", "status", "--porcelain") == ""


def test_init_keeps_what_is_already_there(here):
    here.run("git", "init", "--quiet")
    (here / ".gitignore").write_text("secret")
    here.run("git", "add", "networks.py")
    here.run("pareflow", "init", ".")
    assert "secret" in (here / ".gitignore").read_text().splitlines()
    assert here.run("git", "status", "--porcelain") == "A  networks.py\n"
    (here / "params.yaml").write_text("mine")
    assert "already has Snakefile" in refusal(here, "init", ".")
    assert (here / "params.yaml").read_text() == "mine"


def test_a_downloaded_checkpoint_runs_no_code_unless_it_is_trusted(here):
    model, folder = networks.load("chain"), here / "downloaded"
    save_checkpoint(replace(model, card=replace(model.card, source="helper:build")), here / "saved")
    pack(
        checkpoint_artifact(here / "saved", "dense"),
        model.card.preprocessing,
        "abcdef",
        folder,
    )
    (here / "helper.py").write_text("open('ran', 'w')\nfrom networks import chain as build")
    opening = "from pareflow import Predictor; Predictor('downloaded'{})"
    for command in (
        ("pareflow", "export", "downloaded", "-o", "out"),
        ("pareflow", "prune", "downloaded", "--ratio", "0.5", "--repair", "none", "-o", "out"),
        ("python", "-c", opening.format("")),
    ):
        assert "would run 'helper:build'" in here.run(*command, fails=True)
    assert not (here / "ran").exists()
    here.run("python", "-c", opening.format(", trust=True"))
    assert (here / "ran").exists()


def test_a_module_in_the_current_folder_does_not_stand_in_for_a_library(here):
    (here / "timm.py").write_text("open('ran', 'w')")
    assert "timm has no model" in refusal(here, "export", "timm:nothing", "-o", "out")
    assert not (here / "ran").exists()


def test_pruning_does_not_replace_its_own_source(here):
    save_checkpoint(networks.load("chain"), here / "out")
    options = "--ratio", "0.5", "--repair", "none", "-o", "out"
    for source in (["./out"], ["networks:chain", "--weights", "out/model.safetensors"]):
        assert "would replace the model in out" in refusal(here, "prune", *source, *options)
