import pytest
from clocks import FakeClock

from pareflow.search.record import SearchRecord
from pareflow.search.timekeeper import Timekeeper


@pytest.mark.parametrize("minutes", [4, 15, 60])
def test_the_last_variant_ends_with_the_minutes(monkeypatch, minutes):
    monkeypatch.setattr("time.monotonic", now := FakeClock())
    clock, variants = Timekeeper(SearchRecord(1, 0, []), 60 * minutes, spent=20), 0

    def work(**seconds):
        for name in seconds:
            with clock.timing(name):
                now.advance(seconds[name])

    work(exporting=10, quantizing=25, publishing=8)
    while clock.has_time(to_shrink=True, to_train=True):
        end, variants = clock.end_of_slot(is_last=False), variants + 1
        work(shrinking=30)
        now.advance(60 * clock.training_minutes(end))
        work(exporting=12, quantizing=25, publishing=8)
    assert 0.95 < clock.elapsed / 60 / minutes <= 1
    assert variants == min(minutes // 3, 4)


def test_a_slow_last_timing_gets_its_time(monkeypatch):
    monkeypatch.setattr("time.monotonic", now := FakeClock())
    clock = Timekeeper(SearchRecord(1, 0, []), 900, spent=0, reserved=15)
    assert clock.end_of_slot(is_last=True) == 885
    with clock.timing("publishing"):
        now.advance(100)
    assert clock.end_of_slot(is_last=True) == 700
