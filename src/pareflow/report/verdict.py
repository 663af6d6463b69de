"""The decision in words, for the page and the terminal."""

from dataclasses import dataclass

from pareflow.report.decision import Contender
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
        grounds = f"It is {_speed(winner)} as {against}, and {_quality(winner)}."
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
    if results.evaluation.labels:
        limit = f"{decision.limits.max_accuracy_loss:g} point(s) lost (report.max_accuracy_loss)"
    else:
        limit = f"{decision.limits.min_agreement:g}% agreement (report.min_agreement)"
    allowing = (
        f", allowing for {decision.compared} models compared" if decision.compared > 1 else ""
    )
    return f"The limit is {limit}, at the worse end of a 95% interval{allowing}."


def _speed(contender: Contender) -> str:
    return "{:.2f}× ({:.2f} to {:.2f}) as fast".format(*contender.gain)


def _quality(contender: Contender) -> str:
    if contender.row.top1:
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
    if results.card.random_weights:
        doubts.append(
            "This model has random weights, so only its speed means anything. Set `model.weights`."
        )
    undecided = [each for each in decision.passed_over if each.undecided and each.is_faster]
    if hopeful := next((each for each in undecided if each.photographs_needed), None):
        more = "Raise `data.evaluation_images`" if evaluation.available > len(evaluation) else ""
        doubts.append(
            f"{len(evaluation):,} photographs are too few to decide on {hopeful.row.timing.title}, "
            f"which is {_speed(hopeful)} and {_quality(hopeful)}. At that rate, about "
            f"{hopeful.photographs_needed:,} would settle it.{f' {more}.' if more else ''}"
        )
    elif undecided:
        doubts.append(
            f"{undecided[0].row.timing.title} is {_speed(undecided[0])} and "
            f"{_quality(undecided[0])}. That is probably past the limit; more than "
            f"{len(evaluation):,} photographs would settle it."
        )
    longer = "A larger `latency.seconds`, on a quiet machine, would settle it."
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
