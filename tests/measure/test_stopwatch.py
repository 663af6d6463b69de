import pytest
from clocks import FakeClock

from pareflow import Stopwatch


def test_laps_leave_out_the_time_spent_stopped():
    clock = FakeClock()
    watch = Stopwatch(clock=clock).start()
    clock.advance(1)
    assert watch.lap("load") == 1
    clock.advance(2)
    assert watch.stop() == 3
    clock.advance(50)
    watch.start()
    clock.advance(1)
    watch.lap()
    assert watch.laps == [("load", 1), ("lap 2", 3)]
    assert [line.split() for line in str(watch).splitlines()[:3]] == [
        ["load", "1000.000", "ms", "25.0%"],
        ["lap", "2", "3000.000", "ms", "75.0%"],
        ["total", "4000.000", "ms", "100.0%"],
    ]


def test_restart_forgets_and_with_stops_even_on_an_error():
    clock = FakeClock()
    watch = Stopwatch(clock=clock)

    def work():
        with watch:
            clock.advance(5)
            watch.lap("forgotten")
            watch.restart()
            clock.advance(2)
            raise KeyError

    with pytest.raises(KeyError):
        work()
    clock.advance(50)
    assert (watch.elapsed, watch.laps, watch.running) == (2, [], False)


def test_queued_device_work_is_counted_where_it_was_queued():
    clock, queue = FakeClock(), [7]

    def synchronize():
        while queue:
            clock.advance(queue.pop())

    with Stopwatch(synchronize, clock=clock) as watch:
        queue.append(3)
    assert watch.elapsed == 3


def test_overhead_is_measured_with_the_synchroniser():
    clock = FakeClock(tick=0.25)
    assert Stopwatch(lambda: clock.advance(0.5), clock=clock).overhead == 0.75


def test_misuse_is_an_error():
    for action in (Stopwatch().stop, Stopwatch().lap):
        with pytest.raises(RuntimeError, match="not running"):
            action()
    with pytest.raises(RuntimeError, match="already running"):
        Stopwatch().start().start()
