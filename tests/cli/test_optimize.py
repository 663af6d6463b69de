"""`optimize` and `evaluate`, as a user types them."""

import csv
import os
import re
import signal

import onnx
import photographs
import pytest
from tiny_workspace import MODEL, train_on_colours
from typer.testing import CliRunner
from workspaces import Workspace, readme_commands

from pareflow.cli import app
from pareflow.delivery import TreeDelivery
from pareflow.errors import PareflowError
from pareflow.measure.evaluation import entrant_at
from pareflow.search.record import SearchRecord


@pytest.fixture
def here(tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "classes.txt").write_text("\n".join(photographs.COLOURS))
    train_on_colours(tmp_path / "weights.pt")
    for seed, (name, count) in enumerate({"train": 6, "val": 2, "test": 3}.items()):
        photographs.write_classes(tmp_path / name, dict.fromkeys(photographs.COLOURS, count), seed)
    photographs.write(tmp_path / "test/green/mislabelled.png", "yellow", 99)
    return Workspace(tmp_path)


def refusal(*arguments):
    with pytest.raises(PareflowError) as raised:
        CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return str(raised.value)


def test_the_readmes_search_is_interrupted_resumed_served_and_evaluated(here):
    tiny = "model:build --preprocessing '{resize: 18, crop: 16}' --seconds 0.01 --threads 1"
    optimize, predict, evaluate = readme_commands(
        "pareflow optimize",
        {
            "timm:mobilenetv2_100.ra_in1k": f"{tiny} --no-distil --no-prune",
            "photo.jpg": "test/red/0.png",
        },
    )
    process = here.start("env", "--default-signal=INT", *optimize)
    before = []
    assert any(before.append(line) or "now holds" in line for line in process.stdout), before
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate()[0].endswith("the same command resumes it\n")
    assert "12 labelled photographs can prove a loss within" in "".join(before)
    assert here.run(*predict) == "test/red/0.png\tred\n"

    (here / "out/notes.txt").write_text("mine")
    output = here.run(*optimize)
    assert "resuming the search" in output
    assert "tried original in fp32" not in output
    assert re.search(r"\nProven: the original\.\nEstimated: ", output)
    assert (
        "report." not in output.partition("Keep the original for now")[2].partition("The report")[0]
    )
    assert {file.name for file in (here / "out").iterdir()} == {
        *("index.html", "summary.txt", "results.csv", "metrics.json", "frontier.csv"),
        *("finetuning.csv", "recommended", "proven", "estimated", "search", "delivered.json"),
        *("notes.txt", ".pareflow-attempts"),
    }
    rows = list(csv.DictReader((here / "out/results.csv").read_text().splitlines()))
    keys = {(row["variant"], row["runtime"], row["precision"]) for row in rows}
    assert keys == {
        ("original", "onnxruntime", "fp32"),
        *SearchRecord.load(here / "out/search").finalists,
    }
    assert all((here / row["file"]).is_file() for row in rows)
    page = (here / "out/index.html").read_text()
    assert "What each lever gave" in page
    assert "base64" not in page
    for name in ("proven", "estimated"):
        assert "passes" in here.run("python", f"out/{name}/predict.py")
        assert here.json(f"out/{name}/recommended.json")["times"]["decoding_ms"] > 0

    table = " ".join(here.run(*evaluate).split())
    assert "out/search/original/model.onnx 94.7" in table
    assert "On 19 photographs" in table

    found = SearchRecord.load(here / "out/search").attempts
    assert "tried" not in here.run(*optimize, "--minutes", "0.01", "--ship", "estimated")
    assert SearchRecord.load(here / "out/search").attempts == found
    assert here.json("out/recommended/recommended.json") == here.json(
        "out/estimated/recommended.json"
    )


def test_an_onnx_file_gets_the_levers_that_need_no_module(here):
    here.run(
        *("pareflow", "export", "model:build", "--weights", "weights.pt", "-o", "."),
        *("--preprocessing", "{resize: 18, crop: 16}"),
    )
    output = here.run(
        *("pareflow", "optimize", "model.onnx", "--images", "train", "--classes", "classes.txt"),
        *("--threads", "1"),
        *("--runtime", "openvino", "--seconds", "0.01", "--ship", "search-1", "-o", "out"),
        fails=True,
    )
    assert "It cannot be shrunk. This needs a PyTorch module" in output
    assert "calibration: 18 of 36" in output
    assert "Both sets come from train" in output
    assert (
        output.endswith("Choose from: proven, estimated, original.\n") or "original:int8" in output
    )
    assert here.json("out/recommended/recommended.json")["runtime"] == "openvino"
    assert "onnxruntime" not in (here / "out/results.csv").read_text()
    folder, file = (entrant_at(here / "out/proven" / name, None) for name in ("", "model.onnx"))
    assert file == folder


def test_evaluate_pairs_models_of_any_layout_and_names_what_does_not_fit(here, monkeypatch):
    monkeypatch.chdir(here.root)
    header = '<ir_version: 8, opset_import: ["": 17]> g '
    for name, text in {
        "last.onnx": "(float[1, 8, 8, 3] x) => (y) { y = ReduceMean<axes=[1, 2], keepdims=0>(x) }",
        "first.onnx": "(float[n, 3, 4, 4] x) => (y) { y = ReduceMean<axes=[2, 3], keepdims=0>(x) }",
        "wrong.onnx": "(float[n, 3, 4, 4] x) => (y) { z = Neg(x) y = ReduceMean<axes=[2, 3], "
        "keepdims=0>(z) }",
        "wide.onnx": "(float[n, 3, 4, 4] x) => (y) { y = Flatten(x) }",
    }.items():
        onnx.save(onnx.parser.parse_model(header + text), name)
    photographs.write_classes(here / "rgb", {"red": 4, "green": 3, "blue": 3})
    (here / "rgb.txt").write_text("red\ngreen\nblue")
    command = [
        "evaluate",
        "--images",
        "rgb",
        "--classes",
        "rgb.txt",
        "--preprocessing",
        "{mean: [0], std: [1]}",
    ]
    result = CliRunner().invoke(
        app, [*command, "last.onnx", "first.onnx", "wrong.onnx"], catch_exceptions=False
    )
    table = " ".join(result.output.split())
    assert "first.onnx 100.0 +0.0 100.0 72.2 to 100.0 -27.8 to +27.8" in table
    assert "wrong.onnx 0.0 -100.0 0.0" in table
    assert "first.onnx: [3], wide.onnx: [48]" in refusal(*command, "first.onnx", "wide.onnx")
    assert "neither a checkpoint nor a recommended folder" in refusal(*command, "rgb")
    assert "no task 'poetry'" in refusal(*command, "first.onnx", "--task", "poetry")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--ship", "fastest"], "--ship is proven, estimated"),
        (["--minutes", "0"], "Give the search some --minutes"),
        (["--minutes", "-1"], "minutes"),
        (["--runtime", "opnvino"], "--runtime"),
        (["--weights", "out/recommended/w.pt"], "would replace out/recommended/w.pt"),
        (["-o", "photos/out"], "lies among the photographs"),
        (["-o", "taken"], "taken has index.html, which pareflow did not write"),
    ],
)
def test_bad_options_are_refused_before_any_work(tmp_path, monkeypatch, options, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/index.html").write_text("mine")
    assert said in refusal("optimize", "no:model", "--images", "photos", "-o", "out", *options)
    assert not (tmp_path / "out").exists()


def test_a_delivery_replaces_and_removes_only_what_it_wrote(tmp_path):
    def deliver(**files):
        for name, text in files.items():
            (tmp_path / "draft/tree" / name).mkdir(parents=True, exist_ok=True)
            (tmp_path / "draft/tree" / name / "file").write_text(text)
        TreeDelivery(tmp_path / "out", ["tree"], []).replace(tmp_path / "draft", ["tree"])

    deliver(a="1", b="2")
    deliver(b="3")
    assert [file.read_text() for file in (tmp_path / "out/tree").glob("*/*")] == ["3"]
    assert not (tmp_path / "out/tree/a").exists()
    (tmp_path / "out/tree/b/file").write_text("edited")
    with pytest.raises(PareflowError, match="tree/b/file, which pareflow did not write"):
        deliver(b="4")
    assert (tmp_path / "out/tree/b/file").read_text() == "edited"
