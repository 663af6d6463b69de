"""The training benchmark, on a clock that only the model moves."""

import csv
import math
import re
from copy import deepcopy
from dataclasses import replace

import networks
import pytest
import torch
from clocks import FakeClock
from torch import nn

from pareflow.errors import PareflowError
from pareflow.layers import Im2ColConv
from pareflow.measure.statistics import ratio_of_means
from pareflow.measure.training import benchmark
from pareflow.measure.training.benchmark import benchmark_training
from pareflow.measure.training.config import TrainingConfig
from pareflow.measure.training.forecast import BatchCost, Forecast, with_pilots
from pareflow.measure.training.layers import time_layers
from pareflow.measure.training.memory import available_memory, peak_allocation
from pareflow.measure.training.results import TrainingResults
from pareflow.measure.training.step import TrainingStep
from pareflow.report.training import write_training_files

SHORT = TrainingConfig(
    threads=1,
    device="cpu",
    batch_sizes=[1],
    profiles=2,
    runs=3,
    warmups=2,
    max_seconds=None,
    native=False,
)


@pytest.fixture
def clock():
    return FakeClock(tick=1e-9)


def costing(clock, milliseconds, batches=None):
    """A model that takes this long per photograph forward, and twice as long backward."""
    model = networks.load("chain")

    def spend(module, inputs, scores):
        if scores.requires_grad:
            clock.advance(len(scores) * milliseconds / 1000)
            scores.register_hook(lambda _: clock.advance(2 * len(scores) * milliseconds / 1000))
            if batches is not None:
                batches.append((milliseconds, len(scores)))

    model.module.register_forward_hook(spend)
    return model


def run(models, clock, **changes):
    protocol = SHORT.updated(**changes)
    return benchmark_training(models, next(iter(models)), protocol, clock=clock)


def test_the_librarys_defaults_are_those_of_the_parameters():
    assert (
        TrainingConfig(**TrainingConfig().model_dump(exclude={"threads", "device"}))
        == TrainingConfig()
    )


@pytest.mark.filterwarnings("ignore:Precision loss")  # this clock has no noise
def test_the_whole_protocol_is_run_in_turns_and_reported(clock, tmp_path):
    order = []
    models = {"dense": costing(clock, 20, order), "=half": costing(clock, 8, order)}
    before = deepcopy(models["dense"].module.state_dict())
    results = run(models, clock)
    warm_ups, profile, layer_passes = ([20] * n + [8] * n for n in (2, 3, 2))
    assert [cost for cost, _ in order] == warm_ups + profile + profile + layer_passes
    torch.testing.assert_close(models["dense"].module.state_dict(), before)

    results.save(tmp_path)
    assert TrainingResults.load(tmp_path) == results
    write_training_files(replace(results, started="2030-01-02T03:04:05+01:00"), tmp_path)
    dense, half = csv.DictReader((tmp_path / "training.csv").read_text().splitlines())
    times = [float(half[f"{part}_mean_ms"]) for part in ("forward", "backward", "total")]
    assert (half["variant"], times, half["speedup"]) == ("'=half", [8, 16, 24], "2.5")
    assert [dense[key] for key in ("warmups", "profiles", "runs")] == ["2", "2", "6"]
    assert int(dense["params"]) == models["dense"].cost().params
    for name, rows in {"profiles": 4, "layers": 4}.items():
        assert len((tmp_path / f"training_{name}.csv").read_text().splitlines()) == 1 + rows
    text = (tmp_path / "training_results_20300102_030405.txt").read_text()
    assert re.search(r"=half +im2col +1 +[\d,]+ +2 × 3 +8.00 +16.00 +24.00 +2.50", text)
    assert re.search(r"1\.0 +16→20, 3×3 +float32 matmul", text)


@pytest.mark.parametrize("wait", [0, 100])
@pytest.mark.filterwarnings("ignore:Precision loss")
def test_a_speed_up_is_marked_if_other_work_had_a_core(clock, tmp_path, monkeypatch, wait):
    monkeypatch.setattr("pareflow.measure.preemption.RunQueue.waited", lambda _: wait)
    write_training_files(run({"a": costing(clock, 20), "b": costing(clock, 8)}, clock), tmp_path)
    rows = csv.DictReader((tmp_path / "training.csv").read_text().splitlines())
    assert {row["stable"] for row in rows} == {"false" if wait else "true"}
    assert ("2.50, unstable" in next(tmp_path.glob("*.txt")).read_text()) == bool(wait)


@pytest.mark.parametrize("milliseconds", [4, 14, 60, 220, 540])
def test_a_capped_case_uses_its_time_and_no_more(clock, milliseconds):
    steps, started = [], clock.now
    models = {"dense": costing(clock, milliseconds, steps)}
    (case,) = run(models, clock, profiles=5, runs=1000, warmups=20, max_seconds=5).cases
    assert case.status == "ok"
    assert 3.5 < clock.now - started <= 5
    assert 1 <= len(steps) - case.warmups - len(case.runs) <= 5  # the layers' passes
    assert len({len(profile) for profile in case.profiles}) == 1


def test_a_cap_that_is_not_reached_changes_nothing(clock):
    (case,) = run({"dense": costing(clock, 20)}, clock, warmups=30, max_seconds=2.5).cases
    assert (case.warmups, len(case.profiles), len(case.runs)) == (30, 2, 6)


def test_a_batch_too_slow_is_foretold_and_never_started(clock, tmp_path):
    steps = []
    models = {"dense": costing(clock, 10, steps), "tiny": costing(clock, 1, steps)}
    results = run(models, clock, batch_sizes=[100], max_seconds=5)
    dense, tiny = results.cases
    assert (dense.status, tiny.status) == ("does not fit in 5 s, going by batch 10", "ok")
    assert (10, 100) not in steps
    write_training_files(results, tmp_path)
    dense, tiny = csv.DictReader((tmp_path / "training.csv").read_text().splitlines())
    assert dense["total_mean_ms"] == dense["peak_bytes"] == tiny["speedup"] == ""


def test_a_first_batch_too_slow_is_found_out_in_one_step(clock, tmp_path):
    steps = []
    results = run({"dense": costing(clock, 1000, steps)}, clock, batch_sizes=[1, 4], max_seconds=5)
    assert [case.status for case in results.cases] == [
        "does not fit in 5 s: a step took 3 s",
        "does not fit in 5 s, going by batch 1",
    ]
    assert len(steps) == 1
    write_training_files(results, tmp_path)
    assert "Not measured: does not fit" in next(tmp_path.glob("*.txt")).read_text()


def test_one_batch_alone_does_not_condemn_a_model_whose_cost_is_fixed():
    forecast = Forecast(fixed_bytes=900, seen=[BatchCost(1, 1.0, 1000)])
    assert forecast.obstacle(5, max_seconds=5, memory=2000) is None
    assert "does not fit in 0.0 GB" in forecast.obstacle(10, max_seconds=5, memory=2000)


def test_a_batch_too_large_is_foretold_even_with_no_cap(clock, monkeypatch):
    monkeypatch.setattr(benchmark, "available_memory", lambda: 2e7)
    small, large = run({"dense": costing(clock, 1)}, clock, batch_sizes=[4000, 4]).cases
    assert (small.batch, small.status) == (4, "ok")
    assert re.fullmatch(r"does not fit in 0.0 GB, going by batch 40", large.status)


@pytest.mark.parametrize(
    ("sizes", "ladder"),
    [([1, 5, 10, 100], [1, 5, 10, 100]), ([4096], [1, 5, 41, 410, 4096]), ([64, 1], [1, 7, 64])],
)
def test_no_batch_is_more_than_ten_times_the_last(sizes, ladder):
    assert with_pilots(sizes) == ladder


def test_a_case_that_cannot_run_is_a_row_and_the_others_go_on(clock):
    model = networks.load("chain")
    model.module.append(nn.BatchNorm1d(networks.CLASSES))
    model.module.register_forward_pre_hook(
        lambda _, x: torch.empty(2**60 * (len(x[0]) == 3) // 8).sum() + x[0]
    )
    one, two, three = run({"dense": model}, clock, batch_sizes=[1, 2, 3]).cases
    assert one.status.startswith("failed: Expected more than 1 value per channel")
    assert (two.status, three.status) == ("ok", "does not fit in memory")


def test_a_model_that_needs_the_default_layout_runs_in_every_kind_and_precision(clock):
    def wiring(m, x):
        return m.head(m.conv(x).view(len(x), -1))

    module = networks.Wired(wiring, conv=nn.Conv2d(3, 4, 3), head=nn.Linear(4 * 36, 6))
    model = replace(networks.load("chain"), module=module)
    changes = {"quantize": True, "native": True, "mixed_precision": True, "cuda_graphs": True}
    results = run({"dense": model}, clock, image_size=8, **changes)
    assert [case.status for case in results.cases] == ["ok"] * 3
    im2col, int8, native = (case.kernels[0] for case in results.cases)
    assert (im2col, int8[:4], native) == ("bfloat16 matmul", "int8", "torch.conv2d")
    assert not results.protocol.cuda_graphs


def test_more_classes_than_outputs_is_refused(clock):
    with pytest.raises(PareflowError, match="classes is 1000, but the model has 6 outputs"):
        run({"dense": networks.load("chain")}, clock, classes=1000)


def test_the_step_is_plain_sgd():
    module, images, labels = networks.chain(), torch.randn(4, 3, 8, 8), torch.arange(4)
    step = TrainingStep(Im2ColConv.throughout(module), images, labels, TrainingConfig())
    optimiser = torch.optim.SGD(module.parameters(), 0.01, 0.9)
    for _ in range(3):
        step.run()
        optimiser.zero_grad()
        nn.functional.cross_entropy(module(images), labels).backward()
        optimiser.step()
    torch.testing.assert_close(step.module.state_dict(), module.state_dict())


def test_each_layer_is_charged_its_own_time_and_no_other(clock):
    class Slow(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, milliseconds):
            ctx.seconds = milliseconds / 1000
            clock.advance(ctx.seconds)
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            clock.advance(2 * ctx.seconds)
            return gradient, None

    class SlowConv(nn.Conv2d):
        def forward(self, x):
            return Slow.apply(super().forward(x), self.out_channels)

    def wiring(m, x):
        x = m.first(x).relu_()
        return m.head(m.twice(Slow.apply(x + m.twice(x), 1000)) + m.side(x)[:, :5])

    layers = {"first": SlowConv(3, 5, 1), "side": SlowConv(5, 7, 1), "twice": SlowConv(5, 5, 1)}
    module = networks.Wired(wiring, head=networks.head(5), **layers)
    step = TrainingStep(module, torch.randn(2, 3, 4, 4), torch.arange(2), TrainingConfig(), clock)
    times = [(t.name, round(t.forward_ms), round(t.backward_ms)) for t in time_layers(step)]
    assert times == [("first", 5, 10), ("twice", 10, 20), ("side", 7, 14)]
    assert not any(layer._forward_hooks for layer in module.modules())


def test_peak_memory_is_the_most_held_at_once():
    def work():
        kept = torch.empty(1000, dtype=torch.uint8)
        torch.empty(5000, dtype=torch.uint8)
        return kept, torch.empty(2000, dtype=torch.uint8)

    assert peak_allocation(work, torch.device("cpu")) == 6000


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/job/step", {"job/step/memory.max": "max"}, 9216),
        (
            "0::/job/step",
            {"job/memory.max": "5000", "job/memory.stat": "anon 1000\nanon_thp 1"},
            4000,
        ),
        (
            "4:memory:/job\n3:cpu:/",
            {"memory/memory.limit_in_bytes": "3000", "memory/memory.stat": "rss 1\ntotal_rss 500"},
            2500,
        ),
    ],
)
def test_available_memory_heeds_a_containers_limit(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/self/cgroup": groups, "proc/meminfo": "MemFree: 1 kB\nMemAvailable:   9 kB"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_memory(tmp_path) == expected


def test_a_speed_up_from_one_profile_claims_no_interval():
    value, low, high = ratio_of_means([19, 21, 20], [9, 11, 10])
    assert 1.5 < low < value == 2 < high < 2.6
    assert math.isnan(ratio_of_means([20], [9, 11]).low)
