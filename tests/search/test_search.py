"""The search itself, on real runtimes. Nothing here depends on which model is fastest."""

import subprocess
import sys
from dataclasses import replace

import networks
import numpy as np
import onnx
import photographs
import pytest
from onnx_models import Builder, resnet

from pareflow.errors import PareflowError, UnavailableError
from pareflow.images.preprocessing import Preprocessing
from pareflow.measure.timings import Speedup
from pareflow.models.artifact import Artifact, onnx_artifact
from pareflow.models.checkpoint import save_checkpoint
from pareflow.models.export import export_onnx
from pareflow.models.trust import trusting
from pareflow.prune import kernel_times, shrinking
from pareflow.prune.space import Product
from pareflow.quantize.config import QuantizeConfig
from pareflow.quantize.quantizer import quantize
from pareflow.quantize.record import Quantization
from pareflow.search import regions, searcher
from pareflow.search.config import Goal, SearchConfig
from pareflow.search.finalists import Finalists, float_model
from pareflow.search.record import Move
from pareflow.search.workshop import _like

SMALL = Preprocessing(18, (16, 16))
GOAL = Goal(max_loss=50, batch=1, threads=1, runtimes=["onnxruntime"], device="cpu", seconds=0.01)


@pytest.fixture
def search(tmp_path, monkeypatch):
    """It stops at its first variant."""
    model = networks.load("chain")
    save_checkpoint(model, home := tmp_path / "original")
    export_onnx(model, home / "model.onnx")
    crops = photographs.textures(tmp_path, 40, model.card.preprocessing)
    next_move = searcher._Searcher._next_move
    monkeypatch.setattr(
        searcher._Searcher, "_next_move", lambda s: None if s._record.variants[1:] else next_move(s)
    )
    monkeypatch.setattr(searcher, "DISTILLED", ladder := searcher.REFITTED._replace(first=1.05))
    monkeypatch.setattr(searcher, "REFITTED", ladder)
    monkeypatch.setattr(searcher, "_LEAST_TO_TRAIN", 0)

    def run(improved=lambda: None, goal=GOAL, **levers):
        config, original = SearchConfig(**levers), float_model(tmp_path, "original")
        with trusting(True):
            folders = tmp_path / "out", tmp_path / "state"
            searcher.search(home, original, crops, config, goal, *folders, improved=improved)
        return Finalists(tmp_path / "out")

    return run


@pytest.mark.parametrize("forbidden", ["resize", "prune"])
def test_a_lever_that_is_forbidden_is_not_used(search, tmp_path, forbidden):
    record = search(int8=False, half_precision=False, distil=False, **{forbidden: False}).record
    variant = record.variants[1]
    assert {each.model.precision for each in record.attempts} == {"fp32"}
    assert (variant.size == (16, 16)) == (forbidden == "resize")
    assert (variant.speedup == variant.speedup_by_size) == (forbidden == "prune")
    assert variant.macs < 1
    assert not variant.training_minutes


def test_a_model_that_cannot_be_traced_is_still_resized(search, monkeypatch):
    def refuse(*_):
        raise PareflowError("No.")

    monkeypatch.setattr("pareflow.prune.tracing.Trace.__init__", refuse)
    record = search(int8=False).record
    assert record.notes == ["It cannot be pruned. No.", "It cannot be distilled. No."]
    assert record.variants[1].size < (16, 16)


def test_a_failure_in_training_costs_neither_the_variant_nor_pruning(search, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("No")

    monkeypatch.setattr("pareflow.search.workshop.finetune", fail)
    record = search(int8=False, resize=False).record
    assert record.notes == ["It cannot be distilled. PyTorch failed on it: No."]
    assert record.variants[1].macs < 1
    assert not record.variants[1].recovered


def test_a_rung_that_fails_costs_no_lever_that_has_worked(search, monkeypatch):
    moves = iter([Move("original", speedup) for speedup in (1.1, 1.5, 1.25)])
    drafted = searcher._Searcher._drafted

    def failing(self, name, move):
        if move.speedup == 1.5:
            raise PareflowError("No.")
        assert self._config.prune
        return drafted(self, name, move)

    monkeypatch.setattr(searcher._Searcher, "_next_move", lambda _: next(moves, None))
    monkeypatch.setattr(searcher._Searcher, "_drafted", failing)
    record = search(int8=False, distil=False).record
    assert record.notes[0] == "It failed at 1.50 times the speed. No."
    assert next(moves, None) is None


def test_a_handful_of_photographs_train_no_ladder(search, monkeypatch):
    monkeypatch.setattr(searcher, "_LEAST_TO_TRAIN", 41)
    monkeypatch.setattr("pareflow.search.workshop.finetune", lambda *_, **__: pytest.fail("No"))
    assert len(search(int8=False).record.variants) == 2


def test_a_runtime_that_is_missing_is_named(search, monkeypatch):
    def refuse(*_):
        raise UnavailableError("Install it.")

    monkeypatch.setattr("pareflow.backends.openvino.backend.OpenVino.precisions", refuse)
    with pytest.raises(PareflowError, match=r"No runtime that you allow runs it\. Install it"):
        search(goal=GOAL._replace(runtimes=["openvino"]))
    record = search(goal=GOAL._replace(runtimes=["onnxruntime", "openvino"]), minutes=1e-9).record
    assert record.notes == ["It was not tried on openvino. Install it."]


def test_where_agreement_decides_it_sets_the_aim(search):
    strict, loose = (
        search(goal=GOAL._replace(min_agreement=each), minutes=1e-9).record.max_loss
        for each in (99, 70)
    )
    assert strict < loose < GOAL.max_loss


def test_it_resumes_in_the_middle_of_a_variant_and_does_nothing_twice(search, monkeypatch, caplog):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(searcher.Timekeeper, "training_minutes", lambda *_, **__: 0.03)
    with monkeypatch.context() as patched:
        patched.setattr("pareflow.search.workshop.Workshop.finish", interrupt)
        with pytest.raises(KeyboardInterrupt):
            search(int8=False)
    caplog.set_level("INFO", "pareflow")
    monkeypatch.setattr(shrinking.Shrinker, "carry_out", lambda *_: pytest.fail("shrunk again"))
    record = search(int8=False).record
    assert "resuming the search" in caplog.text
    assert "resuming fine-tuning" in caplog.text
    assert [each.model.variant for each in record.attempts] == ["original", "search-1"]


def test_where_int8_has_won_clearly_a_variant_is_quantized_without_trials(search, monkeypatch):
    tried = []

    def placement(graphs, runtimes, *_):
        tried.append(graphs._model.variant)
        return regions.Placement(runtimes[0], {})

    def int8_wins(models, *_):
        return {each: Speedup(*[1 + 3 * (each.precision == "int8")] * 3, True) for each in models}

    monkeypatch.setattr(regions.RoughGraphs, "best_placement", placement)
    monkeypatch.setattr("pareflow.search.bench.speedups", int8_wins)
    attempts = search(distil=False).record.attempts
    assert tried == ["original"]
    assert attempts[-1].model.key == ("search-1", "onnxruntime", "int8")


def test_with_no_time_there_is_still_an_answer(search):
    answers = []
    found = search(minutes=1e-9, improved=lambda: answers.append(True))
    assert [each.key for each in found.models] == [("original", "onnxruntime", "fp32")]
    assert answers == [True]
    assert [each.name for each in found.record.unquantized] == ["original"]


STUBBORN = """
import time
from pareflow import interrupts

class Slow:
    def __del__(self):
        time.sleep(60)

interrupts._AGAIN = 0.2
try:
    with interrupts.time_limit(0.2):
        try:
            Slow()
            time.sleep(60)
        except Exception:
            print("caught")
except interrupts.TimeUp:
    time.sleep(0.4)
    print("stopped")
"""


def test_a_deadline_stops_work_that_catches_every_exception_or_is_in_a_finalizer():
    command = [sys.executable, "-c", STUBBORN]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "stopped\n"


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_region_that_is_faster_in_float_stays_so(tmp_path, monkeypatch, runtime):
    b = Builder()
    model = replace(
        onnx_artifact(b.save(tmp_path / "m.onnx", b.head(resnet(b)))), shape=SMALL.shape
    )
    crops = photographs.textures(tmp_path, 10, SMALL)
    (scratch := tmp_path / "rough").mkdir()

    def speedups(models, anchor, goal):
        """As on a host where only the first convolution is better off in float."""

        def gain(each):
            graph = onnx.load(each.file).graph
            reads = {node.op_type for node in graph.node if graph.input[0].name in node.input}
            return 1.2 if anchor is model or reads == {"Conv"} else 0.9

        return {each: Speedup(*[gain(each)] * 3, True) for each in models}

    monkeypatch.setattr(regions, "speedups", speedups)
    graphs = regions.RoughGraphs(model, crops, GOAL, scratch)
    ((name, layers),) = graphs.best_placement([runtime], False, model).in_float.items()
    quantize(
        model, crops, QuantizeConfig(backends=[runtime], max_loss=None), scratch, slower=layers
    )
    why = [layer.in_float for layer in Quantization.load(scratch).graphs[runtime].layers]
    assert (name, why[0], set(why[1:])) == ("the first layer", "faster so", {None})


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_each_kind_of_kernel_is_timed_in_the_runtime_that_will_run_it(runtime, precision):
    products = [
        Product(64, 64, 1, (3, 3), (28, 28)),
        Product(64, 64, 64, (3, 3), (28, 28)),
        Product(512, 1000, 1, (1, 1), (1, 1)),
    ]
    like = Artifact("v", runtime, precision)
    times = kernel_times._profile(products, 1, 1, lambda file: _like(like, file))
    rates = np.divide(times, [each.macs for each in products])
    # One that the runtime did not tell of would get the rate of the others together.
    assert not np.isclose(rates, sum(times) / sum(each.macs for each in products), atol=0).any()
