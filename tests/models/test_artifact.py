"""The manifest of a step's models, and where each of them runs."""

from pathlib import Path

import pytest

from pareflow.backends.registry import find_backend, runnable
from pareflow.errors import PareflowError
from pareflow.models.artifact import Artifact, artifacts_in, onnx_artifact, save_artifacts


def test_a_manifest_moves_with_its_folder(tmp_path):
    (draft := tmp_path / "draft").mkdir()
    source = Artifact("v", "onnxruntime", "fp32", Path("export/model.onnx"), shape=(3, 8, 8))
    made = source.derived("paddle", "int8", draft / "model.pdmodel", "model.pdiparams")
    save_artifacts([made, source.absent("paddle", "fp32", "why", "failed")], draft)
    present, absent = artifacts_in(folder := draft.rename(tmp_path / "final"))
    assert present.files == [folder / "model.pdmodel", folder / "model.pdiparams"]
    assert (present.shape, present.made_from) == ((3, 8, 8), source.file)
    assert (absent.key, absent.exists, absent.reason) == (("v", "paddle", "fp32"), False, "why")


def rows(models, runtimes):
    return [(*model.key[1:], model.status) for model in runnable(models, runtimes, "cpu")]


CHECKPOINT, EXPORT = Artifact("v", "torch", "fp32"), onnx_artifact(Path("model.onnx"), "v")
GRAPH = EXPORT.derived("tensorrt", "int8", Path("model.int8.tensorrt.onnx"))


def test_float_models_run_where_asked_and_the_others_where_they_were_made_to():
    int8 = EXPORT.derived("onnxruntime", "int8", Path("model.int8.onnx"))
    assert rows([CHECKPOINT, EXPORT, int8], ["torch"]) == [
        ("torch", "fp32", "ok"),
        ("onnxruntime", "int8", "ok"),
    ]


def test_a_model_with_no_module_runs_in_onnx_runtime_whatever_was_asked():
    no_module = EXPORT.absent("torch", "fp32", "a file", "skipped")
    assert rows([no_module, EXPORT], ["torch"]) == [
        ("onnxruntime", "fp32", "ok"),
        ("torch", "fp32", "skipped"),
    ]


def test_a_graph_for_tensorrt_runs_only_as_its_engine():
    assert rows([GRAPH], []) == [("tensorrt", "int8", "skipped")]
    engine = GRAPH.derived("tensorrt", "int8", Path("model.int8.engine"))
    assert runnable([GRAPH, engine], [], "cpu") == [engine]


def test_an_unknown_runtime_is_refused():
    with pytest.raises(PareflowError, match=r"no runtime 'os'\. Choose from: onnxruntime"):
        find_backend("os")
