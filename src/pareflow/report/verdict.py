"""The decision in words, for the page and the terminal."""

import math
from dataclasses import dataclass

from pareflow.report.decision import Contender, Decision
from pareflow.report.results import Results


@dataclass(frozen=True)
class Verdict:
    headline: str
    grounds: str
    doubts: list[str]  # each says what would settle it


def verdict_of(results: Results) -> Verdict:
    decision, doubts = results.decision, _doubts(results)
    original = decision.original.timing
    against = f"the original in {original.runtime} at batch {original.batch}"
    if winner := decision.winner:
        opening = "On this evidence, ship" if _is_unfounded(results) else "Ship"
        start = f" from {decision.original.accuracy.value:.1f}%" if decision.by_top1 else ""
        grounds = f"It is {_speed(winner)} as {against}, and {_quality(winner)}{start}."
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


def _speed(contender: Contender) -> str:
    return "{:.2f}× ({:.2f} to {:.2f}) as fast".format(*contender.gain)


def _quality(contender: Contender) -> str:
    if contender.by_top1:
        return "changes top-1 by {:+.1f} points ({:+.1f} to {:+.1f})".format(*contender.quality)
    return "agrees on {:.1f}% of the photographs ({:.1f} to {:.1f})".format(*contender.quality)


def _is_unfounded(results: Results) -> bool:
    return results.evaluation.source == "sample" or results.card.random_weights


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
    return doubts + _doubts_of_accuracy(results) + _doubts_of_timing(decision)


def _doubts_of_accuracy(results: Results) -> list[str]:
    """About the most hopeful of the faster models that could still go either way."""
    evaluation = results.evaluation
    undecided = [each for each in results.decision.passed_over if each.undecided]
    if not undecided:
        return []
    best = min(undecided, key=lambda each: each.photographs_needed or math.inf)
    opening = (
        f"{len(evaluation):,} photographs are too few to decide on {best.row.timing.title}, which "
        f"is {_speed(best)} and {_quality(best)}."
    )
    if best.photographs_needed:
        cure = f"At that rate, about {best.photographs_needed:,} would settle it."
    elif best.quality.value < best.floor:
        cure = "It is probably past the limit; more photographs would settle it."
    else:
        return [f"{opening} That is at the limit, which no number of them would show. Loosen it."]
    unused = (
        evaluation.available - len(evaluation) - len(evaluation.unreadable) - evaluation.withheld
    )
    more = " Raise `data.evaluation_images`." if unused > 0 else ""
    return [f"{opening} {cure}{more}"]


def _doubts_of_timing(decision: Decision) -> list[str]:
    doubts, longer = [], "A larger `latency.seconds`, on a quiet machine, would settle it."
    if tied := next((each for each in decision.passed_over if each.qualifies), None):
        doubts.append(
            f"The timings overlap: {tied.row.timing.title} is accurate enough, and "
            f"{_speed(tied)}. {longer}"
        )
    elif second := decision.close_second:
        doubts.append(f"The timings overlap: {second.row.timing.title} may be as fast. {longer}")
    elif decision.winner and not decision.row.timing.stable:
        doubts.append(f"Its timing was unstable, so the speed-up may be off. {longer}")
    return doubts
