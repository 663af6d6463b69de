"""Which variant to make next, and which attempts deserve the evaluation photographs.

A forecast from a few hundred photographs, which the model was often trained on, may be off by a
factor of two or three. So the search does not home in on one model. It builds a ladder of them
around the limit, and the evaluation picks the rung.
"""

import math
from itertools import pairwise, product
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from pareflow.measure.statistics import pareto_front
from pareflow.search.record import Attempt, Move, SearchRecord, Variant

_GROWTH = 2  # a loss grows as this power of the logarithm of the speed-up
# Of the boldest forecast that would turn out to be within the limit, over the limit.
_LOG_TOLERANCE = NormalDist(0, 0.9)
_SURELY_PAST = 2.5  # times the limit
_REACH = 0.8  # of that, for a step up: losses grow faster than forecast, and one past it is wasted
_LEAST_AIM = 0.25  # points
_MOST_FINALISTS = 8
_UNDONE_BY_TRAINING = 0.6  # of what a smaller input loses. What cuts lose, refitting has undone
_LEAST_GAIN_TO_MIX = 1.02  # int8 with halves around it needs a CPU that has them
_LEAST_GAIN_TO_MOVE = 1.1
_CLEAR_WIN = 1.6  # of int8 over float, which no shrinking turns round


class Ladder(NamedTuple):
    first: float  # the speed-up to begin with. This and the step are for a limit of one point
    step: float  # from the boldest rung to the next
    least_promise: float  # the expected gain in speed, below which training is worth more
    least_realised: float  # the share of a planned gain, down to which a step makes up for it


REFITTED = Ladder(first=1.3, step=1.14, least_promise=0.004, least_realised=0.7)
DISTILLED = Ladder(first=2.5, step=1.5, least_promise=0.02, least_realised=1)


def next_rung(record: SearchRecord, ladder: Ladder) -> Move | None:
    """Where it adds the most speed, by the chance that it is the boldest within the limit."""
    aim, losses = _aim(record), _losses(record)
    rungs, top = sorted({*losses, *map(math.log, record.fruitless)}), max(losses)
    first, step = (math.log(each) * aim ** (1 / 3) for each in (ladder.first, ladder.step))
    if len(rungs) == 1:
        return Move(record.variants[0].name, math.exp(first))

    # What shrinking loses grows from rung to rung. What rounding loses does not.
    shrinking = max(_boldest(record).loss, 1e-9)
    rounding = max(losses[top] - shrinking, 0)

    def forecast(gain: float) -> float:
        if gain > top > 0:
            return float(rounding + shrinking * (gain / top) ** _GROWTH)
        return float(np.interp(gain, list(losses), list(losses.values())))

    def chance(gain: float) -> float:
        """That it is within the limit."""
        if gain > top and gain in rungs:  # it cannot be had
            return 0
        return _chance_within(forecast(gain), aim)

    # Each has the rung below, the new one, and the chance that the one above will do.
    gaps = product(pairwise(rungs), (2, 4, 8))
    places = [(low, low + (high - low) / part, chance(high)) for (low, high), part in gaps]
    if top == rungs[-1]:  # a step up, or as far as stays short of surely past
        room = (max(_REACH * _SURELY_PAST * aim - rounding, 0) / shrinking) ** (1 / _GROWTH)
        realised = min(max(_realised(record), ladder.least_realised), 1)
        higher = max(top, min(first, top) / realised) + step / realised
        places.append((top, min(higher, top * room), 0))
    promise = {
        math.exp(new): (new - below) * (chance(new) - above)
        for below, new, above in places
        if below < new and below <= top and forecast(new) <= _SURELY_PAST * aim
    }
    if max(promise.values(), default=0) < ladder.least_promise:
        return None
    speedup = max(promise, key=promise.__getitem__)
    # A student passes on what it has learnt. Refitting is best done from the original.
    starts = [v for v in record.variants if v.training_minutes and v.speedup < speedup]
    start = max(starts, key=lambda each: (each.speedup, -each.loss), default=record.variants[0])
    return Move(start.name, speedup)


def next_to_train(record: SearchRecord) -> Move | None:
    """With the time that is left: the variant that training most likely turns into a gain."""
    aim = _aim(record)
    in_hand = max((gain for gain, loss in _losses(record).items() if loss <= aim), default=0)

    def promise(variant: Variant) -> tuple[float, float]:
        gain = math.log(variant.speedup)
        by_size = math.log(variant.speedup_by_size) / gain if gain else 0
        left = variant.loss * (1 - _UNDONE_BY_TRAINING * by_size)
        return (gain - in_hand) * _chance_within(left, aim), -variant.loss

    chosen = max(record.variants[1:], key=promise, default=None)
    return Move(chosen.name, chosen.speedup, only_trains=True) if chosen else None


def clear_int8_win(record: SearchRecord) -> Attempt | None:
    """The original in int8, if that is so far ahead that its variants need no trials of it."""
    attempts = sorted(record.attempts_of(record.variants[0].name), key=_merit, reverse=True)
    in_float = next(each for each in attempts if "int8" not in each.model.precision)
    is_clear = attempts[0].speedup >= _CLEAR_WIN * in_float.speedup and not attempts[0].in_float
    return attempts[0] if is_clear else None


def choose_finalists(record: SearchRecord) -> list[Attempt]:
    """Safest first: the original in each precision, and each variant at its fastest."""
    most, unchanged = _SURELY_PAST * _aim(record), record.variants[0].name
    fastest = {}
    for each in sorted((each for each in record.attempts if each.loss <= most), key=_merit):
        variant, _, precision = each.model.key
        fastest[variant, variant == unchanged and precision.partition("+")[0]] = each
    front = pareto_front(fastest.values(), lambda each: (each.risk, -each.speedup))
    while len(front) > _MOST_FINALISTS:  # the one whose neighbours are closest will be least missed
        inner = (n for n in range(1, len(front) - 1) if front[n].model.variant != unchanged)
        del front[min(inner, key=lambda n: _spacing(front, n))]
    return front


def _boldest(record: SearchRecord) -> Variant:
    return max(record.variants, key=lambda each: (each.speedup, -each.loss))


def _realised(record: SearchRecord) -> float:
    """The share of its planned gain that the boldest variant turned out to have."""
    boldest = _boldest(record)
    before, after = (record.attempts_of(v.name)[0].speedup for v in (record.variants[0], boldest))
    return math.log(after / before) / math.log(boldest.speedup) if boldest.speedup > 1 else 1


def _merit(attempt: Attempt) -> float:
    """Its speed-up, less what it must gain to be worth more to ship or to score."""
    _, runtime, precision = attempt.model.key
    if precision == "fp32" and runtime != "onnxruntime":  # where the original is scored anyway
        return attempt.speedup / _LEAST_GAIN_TO_MOVE
    return attempt.speedup / (_LEAST_GAIN_TO_MIX if "+" in precision else 1)


def _chance_within(forecast: float, aim: float) -> float:
    return 1 - _LOG_TOLERANCE.cdf(math.log(max(forecast / aim, 1e-9)))


def _spacing(front: list[Attempt], place: int) -> float:
    return front[place + 1].speedup / front[place - 1].speedup


def _aim(record: SearchRecord) -> float:
    return max(record.max_loss, _LEAST_AIM)


def _losses(record: SearchRecord) -> dict[float, float]:
    """At each variant's fastest, by the logarithm of its speed-up, in order."""
    losses: dict[float, float] = {}
    for variant in sorted(record.variants, key=lambda each: each.speedup):
        gain, fastest = math.log(variant.speedup), record.attempts_of(variant.name)[0]
        losses[gain] = min(fastest.loss, losses.get(gain, math.inf))
    return losses
