import math
from dataclasses import replace

import pytest

from pareflow.models.artifact import Artifact
from pareflow.search.record import Attempt, SearchRecord, Variant
from pareflow.search.strategy import (
    DISTILLED,
    REFITTED,
    choose_finalists,
    clear_int8_win,
    next_rung,
    next_to_train,
)


def attempt(variant, precision, speedup, loss):
    return Attempt(Artifact(variant, "openvino", precision), speedup, True, loss, 2 * loss, 99)


def climbed(ladder, loss_at, limit=1, most=math.inf, rungs=100):
    """The record of a search in which no speed-up beyond `most` can be had."""
    record = SearchRecord(limit, 200, [Variant("original", (8, 8))])
    record.attempts += [attempt("original", "bf16", 2, 0.01), attempt("original", "int8", 4, 0.05)]
    while len(record.variants) <= rungs and (move := next_rung(record, ladder)):
        if move.speedup > most:
            record.fruitless.append(move.speedup)
            continue
        name, loss = f"search-{len(record.variants)}", loss_at(math.log(move.speedup))
        trained = ladder is DISTILLED
        variant = Variant(
            name, (8, 8), move.start, move.speedup, loss=loss, training_minutes=trained
        )
        record.variants.append(variant)
        record.attempts.append(attempt(name, "int8", 4 * move.speedup, loss + 0.05))
    return record


@pytest.mark.parametrize("limit", [0.5, 1, 3])
@pytest.mark.parametrize(
    ("ladder", "at_one_point"), [(REFITTED, 1.2), (REFITTED, 1.9), (DISTILLED, 1.6), (DISTILLED, 6)]
)
def test_five_rungs_bracket_the_limit_and_one_within_it_is_near_the_best(
    ladder, at_one_point, limit
):
    def loss_at(gain):
        return (gain / math.log(at_one_point)) ** 2

    rungs = climbed(ladder, loss_at, limit, rungs=5).variants
    best = at_one_point ** math.sqrt(limit)
    assert max(each.speedup for each in rungs if each.loss <= limit) > best / max(ladder.step, 1.2)


@pytest.mark.parametrize("loss_at", [lambda gain: 0, lambda gain: 90, lambda gain: 3 * gain])
def test_the_ladder_ends(loss_at):
    assert 2 <= len(climbed(REFITTED, loss_at, most=3).variants) < 30


def test_a_student_starts_from_the_boldest_milder_one_and_a_refit_from_the_original():
    for ladder, starts in (
        (DISTILLED, ["original", "search-1", "search-2"]),
        (REFITTED, ["original"] * 3),
    ):
        rungs = climbed(ladder, lambda gain: gain / 10, rungs=3).variants[1:]
        assert [each.start for each in rungs] == starts


def test_the_next_rung_makes_up_for_one_that_was_slower_than_planned():
    record = climbed(REFITTED, lambda gain: gain, rungs=1)
    assert next_rung(record, REFITTED).speedup == pytest.approx(1.3 * 1.14)
    record.attempts[-1] = replace(record.attempts[-1], speedup=4 * 1.3**0.8)
    assert next_rung(record, REFITTED).speedup ** 0.8 == pytest.approx(1.3 * 1.14)


def test_a_rung_that_loses_much_to_rounding_does_not_stop_the_climb():
    record = climbed(REFITTED, lambda gain: 0.5, rungs=1)
    record.attempts[-1] = replace(record.attempts[-1], loss=1)
    assert next_rung(record, REFITTED).speedup > 1.3


def test_the_time_left_goes_to_one_that_loses_too_much_and_best_to_a_smaller_input():
    record = climbed(REFITTED, lambda gain: 3 * gain)
    assert 1 < record.variant(next_to_train(record).start).loss < 2.5
    record.variants.append(Variant("smaller", (6, 6), "original", 1.9, 1.9, loss=3))
    record.attempts.append(attempt("smaller", "int8", 7.6, 3))
    assert next_to_train(record).start == "smaller"


def test_finalists_are_few_and_in_order_and_begin_with_the_safe_ones():
    record = climbed(REFITTED, lambda gain: 5 * gain**2)
    record.attempts += [attempt("original", "fp32", 1.1, 0), attempt("search-1", "bf16", 3, 0.5)]
    finalists = choose_finalists(record)
    assert len(record.variants) > len(finalists) == 8
    assert [each.model.precision for each in finalists] == ["fp32", "bf16"] + ["int8"] * 6
    assert finalists[2].model.variant == "original"
    assert sorted(finalists, key=lambda each: each.risk) == finalists
    assert 1 < finalists[-1].loss <= 2.5


@pytest.mark.parametrize(("speedup", "chosen"), [(4.04, "int8"), (4.2, "int8+bf16")])
def test_halves_around_int8_must_be_worth_the_cpu_that_they_need(speedup, chosen):
    record = climbed(REFITTED, None, rungs=0)
    record.attempts.append(attempt("original", "int8+bf16", speedup, 0.05))
    assert choose_finalists(record)[-1].model.precision == chosen
    assert clear_int8_win(record).model.precision == chosen


@pytest.mark.parametrize("change", [{"speedup": 2.5}, {"in_float": ["the first layer"]}])
def test_int8_is_tried_anew_on_each_variant_where_it_hardly_won(change):
    record = climbed(REFITTED, None, rungs=0)
    record.attempts[1] = replace(record.attempts[1], **change)
    assert clear_int8_win(record) is None
