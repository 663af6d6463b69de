"""The decision in words, for the page and the terminal."""

import math
from dataclasses import dataclass

from pareflow.errors import some_of
from pareflow.models.card import ASSUMED_NORMALISATION
from pareflow.report.decision import Contender
from pareflow.report.numbers import milliseconds
from pareflow.report.results import Results
from pareflow.report.rows import Row

_FULL_COVERAGE, _UNFOUNDED_COVERAGE = 0.9, 0.5  # shares of the classes


@dataclass(frozen=True)
class Verdict:
    headline: str
    grounds: str
    doubts: list[str]  # each says what would settle it


def verdict_of(results: Results) -> Verdict:
    decision, doubts = results.decision, _doubts(results)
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
    allowing = (
        f", allowing for {decision.compared} models compared" if decision.compared > 1 else ""
    )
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


def _doubts(results: Results) -> list[str]:
    decision, evaluation, doubts = results.decision, results.evaluation, []
    if evaluation.source == "sample":
        doubts.append(
            "This is demonstration data: overlapping crops of six photographs, with no labels. The "
            "timings are real, but agreement says little about accuracy, and its intervals are "
            "too narrow. Point `data` in params.yaml at your own photographs."
        )
    elif not evaluation.labels:
        doubts.append(
            "Without labels, only agreement with the original is known. A folder per class in "
            "`data.evaluation` would give the loss in accuracy."
        )
    elif not decision.by_top1:
        doubts.append(
            f"The original's top-1 is only {decision.original.accuracy.value:.1f}%, so agreement "
            "decides. Check the order of `data.classes`, and the preprocessing."
        )
    if results.card.random_weights:
        doubts.append(
            "This model has random weights, so only its speed means anything. Set `model.weights`."
        )
    if results.card.assumed_normalisation:
        doubts.append(ASSUMED_NORMALISATION)
    doubts += _doubts_of_photographs(results)
    return doubts + _doubts_of_accuracy(results) + _doubts_of_timing(results)


def _doubts_of_photographs(results: Results) -> list[str]:
    evaluation, doubts = results.evaluation, []
    if results.calibration.source == "sample" and evaluation.source != "sample":
        doubts.append(
            "The models were calibrated on the demonstration photographs, so they may lose more "
            "than they need to. Point `data.calibration` at your own."
        )
    if _coverage(results) < _FULL_COVERAGE:
        doubts.append(
            f"The evaluation has only {len(set(evaluation.labels or ())):,} of the model's "
            f"{results.card.outputs:,} classes, and says nothing of the loss on the others."
        )
    if evaluation.copies:
        doubts.append(
            f"{evaluation.copies:,} evaluation file(s) are copies of others, and were not counted."
        )
    if unreadable := results.unreadable:
        doubts.append(
            f"{len(unreadable):,} photograph(s) could not be read, and were left out: "
            f"{some_of(unreadable)}."
        )
    return doubts


def _doubts_of_accuracy(results: Results) -> list[str]:
    """About the most hopeful of the faster models that could still go either way."""
    evaluation = results.evaluation
    undecided = [each for each in results.decision.passed_over if each.undecided]
    if not undecided:
        return []
    best = min(undecided, key=lambda each: each.photographs_needed or math.inf)
    opening = (
        f"{len(evaluation):,} photographs are too few to decide on {best.row.timing.title}, which "
        f"{_speed(best.row, results)}, and {_quality(best)}."
    )
    if best.photographs_needed:
        cure = f"At that rate, about {best.photographs_needed:,} would settle it."
    elif best.quality.value < best.floor:
        cure = "It is probably past the limit; more photographs would settle it."
    else:
        return [f"{opening} That is at the limit, which no number of them would show. Loosen it."]
    left_out = len(evaluation.unreadable) + evaluation.withheld + evaluation.copies
    unused = evaluation.available - len(evaluation) - left_out
    more = " Raise `data.evaluation_images`." if unused > 0 else ""
    return [f"{opening} {cure}{more}"]


def _doubts_of_timing(results: Results) -> list[str]:
    decision = results.decision
    doubts, longer = [], "A larger `latency.seconds`, on a quiet machine, would settle it."
    if tied := next((each for each in decision.passed_over if each.qualifies), None):
        doubts.append(
            f"The timings overlap: {tied.row.timing.title} is accurate enough, and "
            f"{_speed(tied.row, results)}. {longer}"
        )
    elif second := decision.close_second:
        doubts.append(f"The timings overlap: {second.row.timing.title} may be as fast. {longer}")
    elif decision.winner and not decision.row.timing.stable:
        doubts.append(f"Its timing was unstable, so the speed-up may be off. {longer}")
    return doubts
