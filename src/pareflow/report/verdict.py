"""The decision in words, for the page and the terminal."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from pareflow.errors import some_of
from pareflow.models.card import ASSUMED_NORMALISATION
from pareflow.report.decision import Contender
from pareflow.report.results import Results
from pareflow.report.rows import Row
from pareflow.report.text import milliseconds

_FULL_COVERAGE, _UNFOUNDED_COVERAGE = 0.9, 0.5  # shares of the classes


@dataclass(frozen=True)
class Verdict:
    headline: str
    grounds: str
    doubts: list[str]  # each says what would settle it


def verdict_of(results: Results) -> Verdict:
    kinds = _doubts_of_setting, _doubts_of_photographs, _doubts_of_accuracy, _doubts_of_timing
    decision, doubts = results.decision, [doubt for kind in kinds for doubt in kind(results)]
    against = _as_original(decision.original)
    if winner := decision.winner:
        opening = "On this evidence, ship" if _is_unfounded(results) else "Ship"
        start = f" from {decision.original.accuracy.value:.1f}%" if decision.by_top1 else ""
        grounds = f"It {_speed(winner.row, results)}, and {_quality(winner)}{start}."
        return Verdict(
            f"{opening} {winner.row.timing.title}", f"{grounds} {_rule(results)}", doubts
        )
    if not decision.contenders:
        return Verdict("Keep the original", f"Nothing measured here beats {against}.", doubts)
    if any(each.qualifies or each.undecided for each in decision.contenders):
        grounds = f"The evidence is too thin to show that anything beats {against}."
        return Verdict("Keep the original for now", f"{grounds} {_rule(results)}", doubts)
    grounds = f"Nothing beats {against}: every faster model loses too much."
    return Verdict("Keep the original", f"{grounds} {_rule(results)}", doubts)


def _rule(results: Results) -> str:
    decision = results.decision
    if decision.by_top1:
        limit = f"a {decision.limits.max_accuracy_loss:g}-point loss (report.max_accuracy_loss)"
    else:
        limit = f"{decision.limits.min_agreement:g}% agreement (report.min_agreement)"
    compared = decision.compared
    allowing = f", allowing for {compared} models compared" if compared > 1 else ""
    return f"The limit is {limit}, at the worse end of a 95% interval{allowing}."


def _speed(row: Row, results: Results) -> str:
    """Between two devices it gives the times, whose ratio would be the hardware's doing."""
    original, gain = results.original_beside(row), results.gain(row)
    if original and gain and original is not row:
        ratio = "{:.2f}× ({:.2f} to {:.2f})".format(*gain)
        return f"is {ratio} as fast as {_as_original(original)}"
    original = results.decision.original
    ours, theirs = (milliseconds(each.timing.whole_median) for each in (row, original))
    here, there = f"on the {row.timing.processor}", f"for {_as_original(original)}"
    return f"takes {ours} ms {here}, against {theirs} ms {there}"


def _as_original(row: Row) -> str:
    timing = row.timing
    return f"the original in {timing.runtime} on the {timing.processor} at batch {timing.batch}"


def _quality(contender: Contender) -> str:
    if contender.by_top1:
        return "changes top-1 by {:+.1f} points ({:+.1f} to {:+.1f})".format(*contender.quality)
    return "agrees on {:.1f}% of the photographs ({:.1f} to {:.1f})".format(*contender.quality)


def _is_unfounded(results: Results) -> bool:
    is_sample = results.evaluation.source == "sample"
    return is_sample or results.card.random_weights or _coverage(results) < _UNFOUNDED_COVERAGE


def _coverage(results: Results) -> float:
    """The share of the model's classes that the evaluation has. All, if that is not known."""
    labels = results.evaluation.labels
    return len(set(labels)) / results.card.outputs if labels else 1


def _doubts_of_setting(results: Results) -> Iterator[str]:
    decision, evaluation = results.decision, results.evaluation
    if evaluation.source == "sample":
        yield (
            "This is demonstration data: overlapping crops of six photographs, with no labels. The "
            "timings are real, but agreement says little about accuracy, and its intervals are "
            "too narrow. Point `data` in params.yaml at your own photographs."
        )
    elif not evaluation.labels:
        yield (
            "Without labels, only agreement with the original is known. A folder per class in "
            "`data.evaluation` would give the loss in accuracy."
        )
    elif not decision.by_top1:
        yield (
            f"The original's top-1 is only {decision.original.accuracy.value:.1f}%, so agreement "
            "decides. Check the order of `data.classes`, and the preprocessing."
        )
    if results.card.random_weights:
        yield (
            "This model has random weights, so only its speed means anything. Set `model.weights`."
        )
    if results.card.assumed_normalisation:
        yield ASSUMED_NORMALISATION


def _doubts_of_photographs(results: Results) -> Iterator[str]:
    evaluation = results.evaluation
    if results.calibration.source == "sample" and evaluation.source != "sample":
        yield (
            "The models were calibrated on the demonstration photographs, so they may lose more "
            "than they need to. Point `data.calibration` at your own."
        )
    if _coverage(results) < _FULL_COVERAGE:
        yield (
            f"The evaluation has only {len(set(evaluation.labels or ())):,} of the model's "
            f"{results.card.outputs:,} classes, and says nothing of the loss on the others."
        )
    if evaluation.copies:
        yield (
            f"{evaluation.copies:,} evaluation file(s) are copies of others, and were not counted."
        )
    if unreadable := results.unreadable:
        yield (
            f"{len(unreadable):,} photograph(s) could not be read, and were left out: "
            f"{some_of(unreadable)}."
        )


def _doubts_of_accuracy(results: Results) -> Iterator[str]:
    """About the most hopeful of the faster models that could still go either way."""
    evaluation = results.evaluation
    undecided = [each for each in results.decision.passed_over if each.undecided]
    if not undecided:
        return
    best = min(undecided, key=lambda each: each.photographs_needed or math.inf)
    opening = (
        f"{len(evaluation):,} photographs are too few to decide on {best.row.timing.title}, which "
        f"{_speed(best.row, results)}, and {_quality(best)}."
    )
    left_out = len(evaluation.unreadable) + evaluation.withheld + evaluation.copies
    has_unused = evaluation.available > len(evaluation) + left_out
    more = " Raise `data.evaluation_images`." if has_unused else ""
    if best.photographs_needed:
        yield f"{opening} At that rate, about {best.photographs_needed:,} would settle it.{more}"
    elif best.quality.value < best.floor:
        yield f"{opening} It is probably past the limit; more photographs would settle it.{more}"
    else:
        yield f"{opening} That is at the limit, which no number of them would show. Loosen it."


def _doubts_of_timing(results: Results) -> Iterator[str]:
    decision = results.decision
    longer = "A larger `latency.seconds`, on a quiet machine, would settle it."
    if tied := next((each for each in decision.passed_over if each.qualifies), None):
        yield (
            f"The timings overlap: {tied.row.timing.title} is accurate enough, and "
            f"{_speed(tied.row, results)}. {longer}"
        )
    elif second := decision.close_second:
        yield f"The timings overlap: {second.row.timing.title} may be as fast. {longer}"
    elif decision.winner and not decision.row.timing.stable:
        yield f"Its timing was unstable, so the speed-up may be off. {longer}"
