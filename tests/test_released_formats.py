"""Files that pareflow 0.1.0 wrote open whole. Never write `released/` again with a later one."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import photographs
import pytest
import torch
from onnx_models import error, run

from pareflow import PartitionedModel, Predictor, onnx2trt
from pareflow.backends.paddle.record import PaddleRecord
from pareflow.backends.tensorrt.record import EngineRecord
from pareflow.flow.receipts import Receipt
from pareflow.flow.settings import read_settings
from pareflow.images.crops import Crops
from pareflow.measure.predictions import Predictions
from pareflow.measure.timings import Timings
from pareflow.measure.training.results import TrainingResults
from pareflow.models.artifact import artifacts_in
from pareflow.models.checkpoint import load_checkpoint
from pareflow.models.int8_checkpoint import load_int8_checkpoint
from pareflow.models.metadata import read_card
from pareflow.partition.manifest import Manifest
from pareflow.partition.plan import SplitPlan, read_plan
from pareflow.prune.config import FinetuneConfig
from pareflow.prune.finetuning.loop import finetune
from pareflow.prune.record import PruningRecord
from pareflow.quantize.cache import Cache
from pareflow.quantize.float_model import FloatModel
from pareflow.quantize.record import Quantization
from pareflow.report.comparison import read_results

STORED = Path(__file__).with_name("released") / "1"
ONNX, CACHE = STORED / "recommended/model.onnx", STORED / "quantized/calibration.cache"


@pytest.fixture
def images():
    return next(Crops.load(STORED / "crops").batches(10))


@pytest.fixture
def _users_code(monkeypatch):
    monkeypatch.syspath_prepend(STORED)
    monkeypatch.delitem(sys.modules, "model", raising=False)
    yield
    sys.modules.pop("model", None)


def assert_holds(opened, stored):
    """All that was stored. Later releases may add keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(opened[key], value)
    elif isinstance(stored, list):
        for pair in zip(opened, stored, strict=True):
            assert_holds(*pair)
    else:
        assert opened == stored


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("checkpoint/pruning.json", lambda file: PruningRecord.load(file.parent)),
        ("checkpoint/step.json", lambda file: Receipt.find(file.parent)),
        ("crops/index.json", lambda file: Crops.load(file.parent)),
        ("model.int8.engine.json", lambda file: EngineRecord.load(file.with_suffix(""))),
        ("paddle.json", lambda file: PaddleRecord.load(file.parent)),
        ("parts/manifest.json", Manifest.read),
        ("quantized/quantization.json", lambda file: Quantization.load(file.parent)),
        ("timings.json", Timings.read),
        ("training.json", lambda file: TrainingResults.load(file.parent)),
    ],
)
def test_a_record_keeps_every_value(name, load):
    stored = json.loads((STORED / name).read_bytes())
    assert (stored.pop("format")[:9], stored.pop("version")) == ("pareflow.", 1)
    opened = json.loads(load(STORED / name).dumps())
    assert_holds(opened | opened.get("graphs", {}), stored)  # where version 2 has each runtime's


def test_the_parameters_keep_their_values(monkeypatch):
    monkeypatch.chdir(STORED)
    settings = read_settings()
    opened, plans = settings.params.model_dump(), settings.written["partition"].pop("plans")
    assert_holds(opened, settings.written)
    assert_holds(opened["partition"]["plans"], plans | {"balanced": {"file": plans["balanced"]}})


def test_plans_results_and_absences():
    assert read_plan(STORED / "partitions/balanced.yaml") == SplitPlan(parts=3, by="macs")
    assert read_plan(STORED / "partitions/resnet_stages.yaml").cuts == [["layer2.0"], ["layer3"]]
    first = read_results((STORED / "results.csv").read_bytes(), "results.csv")[0]
    assert (first["variant"], first["top1"]) == ("dense", "90.0")
    assert [(each.precision, each.status) for each in artifacts_in(STORED)] == [("fp32", "failed")]


@pytest.mark.usefixtures("_users_code")
def test_checkpoints_predict_what_they_predicted(images):
    stored = json.loads((STORED / "scores.json").read_bytes())
    for name, load in {
        "int8-checkpoint": load_int8_checkpoint,
        "checkpoint": load_checkpoint,
    }.items():
        scores = load(STORED / name, trust=True).module(torch.from_numpy(images)).detach()
        # On another CPU, a value of an int8 layer may round to the next step.
        assert error(scores.numpy(), np.array(stored[name])) < (0.01 if "int8" in name else 1e-4)
    rankings = [each.ranking for each in Predictions.load(STORED).versions]
    np.testing.assert_array_equal(rankings, [scores.topk(5).indices] * 2)


@pytest.mark.usefixtures("_users_code")
def test_fine_tuning_resumes(tmp_path, caplog):
    caplog.set_level("INFO", "pareflow")
    shutil.copy(STORED / "finetuning.safetensors", tmp_path)
    student, teacher = (load_checkpoint(STORED / "checkpoint", trust=True) for _ in range(2))
    epochs = finetune(
        student, teacher, Crops.load(STORED / "crops"), FinetuneConfig(epochs=2), 0, tmp_path
    )
    assert "resuming fine-tuning at step 1" in caplog.text
    assert [epoch.epoch for epoch in epochs] == [0, 1, 2]


def test_the_recommended_folder_classifies(tmp_path):
    photographs.write(tmp_path / "green.png", "green")
    with Predictor(STORED / "recommended") as model:
        assert model.classify(tmp_path / "green.png") == "green"
    assert read_card(ONNX).preprocessing == Crops.load(STORED / "crops").preprocessing


def test_the_parts_run_as_the_whole(images):
    parts = PartitionedModel(STORED / "parts/manifest.json")
    assert error(parts.run({"images": images})["scores"], run(ONNX, images)[0]) < 1e-6


def test_the_cache_fits_its_model_and_builds_an_engine(tmp_path):
    (cache := Cache.read(CACHE)).require_match(FloatModel.load(ONNX))
    cache.write(tmp_path / CACHE.name)
    assert (tmp_path / CACHE.name).read_bytes() == CACHE.read_bytes()
    stored = json.loads(CACHE.with_suffix(".cache.json").read_bytes())
    assert_holds(json.loads((tmp_path / "calibration.cache.json").read_bytes()), stored)
    pytest.importorskip("tensorrt_rtx")
    assert not onnx2trt(ONNX, tmp_path / "e", "int8", CACHE).accuracy_unchecked
