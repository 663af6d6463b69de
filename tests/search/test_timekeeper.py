import pytest
from clocks import FakeClock

from pareflow.search.record import SearchRecord
from pareflow.search.timekeeper import Timekeeper


@pytest.mark.parametrize(
    ("minutes", "drafting", "expected"), [(4, 30, 1), (15, 30, 4), (60, 30, 4), (15, 150, 2)]
)
def test_the_last_variant_ends_with_the_minutes(monkeypatch, minutes, drafting, expected):
    monkeypatch.setattr("time.monotonic", now := FakeClock())
    clock, trainings = Timekeeper(SearchRecord(1, 0, []), 60 * minutes, spent=20), []

    def work(**seconds):
        for name in seconds:
            with clock.timing(name):
                now.advance(seconds[name])

    work(exporting=10, quantizing=25, publishing=8)
    while clock.has_time(to_shrink=True, to_train=True):
        work(planning=drafting / 3, shrinking=2 * drafting / 3)
        trainings.append(60 * clock.training_minutes(is_last=False))
        now.advance(trainings[-1])
        work(exporting=12, quantizing=25, publishing=8)
    assert 0.95 < clock.elapsed / 60 / minutes <= 1
    assert len(trainings) == expected
    assert min(trainings) > drafting


def test_a_slow_last_timing_gets_its_time(monkeypatch):
    monkeypatch.setattr("time.monotonic", now := FakeClock())
    clock = Timekeeper(SearchRecord(1, 0, []), 900, spent=0, reserved=15)
    assert clock.training_minutes(is_last=True) == 885 / 60
    with clock.timing("publishing"):
        now.advance(100)
    assert clock.training_minutes(is_last=True) == 600 / 60
