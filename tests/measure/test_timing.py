import os
import subprocess
import sys
import time
from dataclasses import replace
from itertools import count, groupby
from pathlib import Path

import numpy as np
import pytest
from clocks import FakeClock

from pareflow.errors import PareflowError
from pareflow.measure.files import time_onnx_files
from pareflow.measure.interleave import ROUNDS, take_turn, time_interleaved
from pareflow.measure.latency import require_baseline
from pareflow.measure.statistics import speedup
from pareflow.measure.timings import Timing, with_drift
from pareflow.models.artifact import Artifact


def test_all_are_warmed_up_and_then_take_turns():
    clock, log = FakeClock(), []

    def model(name, seconds):
        calls = count()

        def call():
            log.append(name)
            clock.advance(9 if next(calls) < 3 else seconds)

        return call

    (slow, _), (fast, _) = time_interleaved([model("slow", 0.02), model("fast", 0.005)], 2, clock)
    assert (slow.shape, fast.shape) == ((ROUNDS, 5), (ROUNDS, 20))
    np.testing.assert_allclose(slow, 0.02)
    np.testing.assert_allclose(fast, 0.005)
    assert len(list(groupby(log))) > ROUNDS


def test_a_long_call_is_not_made_twice_a_turn():
    clock = FakeClock()
    started = clock.now
    time_interleaved([lambda: clock.advance(1)], 0.4, clock)
    assert clock.now - started < 1.5 * ROUNDS


def test_a_ratio_survives_a_machine_that_slows_down():
    clock = FakeClock()

    def model(seconds):
        return lambda: clock.advance(seconds * (1 + (clock.now - 100) / 10))

    (slow, _), (fast, _) = time_interleaved([model(0.02), model(0.01)], 2, clock)
    assert slow[-1].mean() > 1.4 * slow[0].mean()
    assert speedup(slow, fast).value == pytest.approx(2, rel=0.02)


def test_a_gpu_works_for_200_ms_before_it_is_timed_after_a_cpus_turn():
    clock, awake = FakeClock(), {"since": 0.0, "until": 0.0}

    def on_gpu():
        if clock.now - awake["until"] > 0.05:
            awake["since"] = clock.now
        clock.advance(0.0003 if clock.now - awake["since"] > 0.19 else 0.001)
        awake["until"] = clock.now

    calls = [on_gpu, lambda: clock.advance(0.05)]
    (cold, _), _ = time_interleaved(calls, 4, clock)
    (warm, _), _ = time_interleaved(calls, 4, clock, on_gpu=[0])
    assert cold.max() == pytest.approx(0.001)
    np.testing.assert_allclose(warm, 0.0003)
    assert warm.sum() == pytest.approx(4, rel=0.01)


def timing(samples):
    return Timing("model", "torch", "fp32", "cpu", threads=1, batch=4, samples_ms=samples)


def test_percentiles_and_throughput():
    measured = timing(np.arange(1.0, 102).reshape(1, -1).tolist())
    assert [measured.percentile(rank) for rank in (50, 90, 99)] == [51, 91, 100]
    assert measured.throughput == pytest.approx(4 / 0.051)


def test_shifting_rounds_are_unstable_and_rare_spikes_are_not():
    assert timing([[10, 10, 10.1, 10, 90]] * 20).stable
    assert not timing([[10] * 5] * 10 + [[13] * 5] * 10).stable


def test_a_shift_that_all_share_marks_none_and_one_of_its_own_marks_that_one():
    shared, own = np.repeat([1, 1.3], [14, 6]), np.repeat([1.3, 1], [6, 14])
    runs = [2 * shared, 5 * shared, 9 * shared, 3 * own]
    first, second, _, odd = with_drift([timing(each[:, None].tolist()) for each in runs])
    assert not replace(first, drift=None).stable
    assert not replace(first, preempted=0.01).stable
    assert first.speedup_over(second) == pytest.approx((2.5, 2.5, 2.5, True))
    assert not odd.speedup_over(second).stable


def test_a_drift_that_leaves_the_median_known_to_a_tenth_is_stable():
    assert timing(np.linspace(8.5, 11.5, 20)[:, None].tolist()).stable


@pytest.mark.parametrize(
    ("calls", "kept", "preempted"),
    [
        ([(2, 0), (6, 4), (2, 0.05), (2, 0)], [2, 2, 2], 0),
        # One thread waited through two calls, which the others finished without it.
        ([(2, 0), (3.5, 0), (3.5, 6), (2, 0), (2, 0)], [2, 2, 2], 0),
        ([(2, 0)] + [(n, 1) for n in range(11, 3, -1)], [2, 4, 5], 2),
    ],
)
def test_a_preempted_call_is_repeated_or_else_counted(calls, kept, preempted):
    times, waits = (iter(each).__next__ for each in zip(*calls, strict=True))
    assert take_turn(times, 3, waits) == (kept, preempted)


def test_a_process_that_shares_our_core_is_noticed():
    def work():
        until = time.thread_time() + 0.012
        while time.thread_time() < until:
            pass

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    spinning = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    with subprocess.Popen(spinning, stdout=subprocess.PIPE) as rival:
        try:
            rival.stdout.readline()
            (samples,) = time_interleaved([work], 0.01)
        finally:
            rival.kill()
            os.sched_setaffinity(0, cores)
    assert samples.preempted > 0.5


@pytest.mark.parametrize("int8", [[], [Artifact("dense", "onnxruntime", "int8")]])
def test_a_baseline_that_no_runtime_runs_in_float_is_an_error(int8):
    absent = Artifact("dense", "openvino", "fp32", status="skipped", reason="It lacks Det.")
    with pytest.raises(PareflowError, match=r"against dense.* It lacks Det\. Add onnxruntime"):
        require_baseline([absent, *int8], "dense")


def test_a_float_file_is_timed_where_an_int8_one_is(monkeypatch):
    released, asked = Path(__file__).parents[1] / "released/1", []
    monkeypatch.setattr(
        "pareflow.backends.onnxruntime.backend.onnxruntime_device",
        lambda device: asked.append(device) or "cpu",
    )
    files = [released / "recommended/model.onnx", released / "quantized/model.int8.onnx"]
    time_onnx_files(files, device="auto", seconds=0.01)
    assert asked == ["cpu", "cpu"]
