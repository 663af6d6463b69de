"""The decision in words, for the page and the terminal."""

from dataclasses import dataclass
from functools import partial

from pareflow.report.decision import Contender
from pareflow.report.doubts import doubts_about, is_unfounded
from pareflow.report.results import Results
from pareflow.report.text import milliseconds
from pareflow.report.wording import as_original, claim, time_of


@dataclass(frozen=True)
class Verdict:
    headline: str
    grounds: str
    answers: dict[str, str]  # `proven` and `estimated`
    serving: str
    doubts: list[str]  # each says what would settle it


def verdict_of(results: Results) -> Verdict:
    (headline, grounds), spelt = _recommendation(results), partial(_spelt, results=results)
    answers = results.decision.answers.items()
    return Verdict(
        headline,
        spelt(f"{grounds} {_rule(results)}"),
        {name: _answer(contender, results) for name, contender in answers},
        _serving(results),
        list(map(spelt, doubts_about(results))),
    )


def _recommendation(results: Results) -> tuple[str, str]:
    decision = results.decision
    against = as_original(decision.original)
    if winner := decision.winner:
        opening = "On this evidence, ship" if is_unfounded(results) else "Ship"
        start = f" from {decision.original.accuracy.value:.1f}%" if decision.by_top1 else ""
        grounds = f"It {claim(winner, results)}{start}. {_standing(winner, results)}"
        return f"{opening} {winner.row.timing.title}", grounds
    if decision.limits.shipped_variant:
        return "Keep the original", "`report.ship` names it."
    if not decision.contenders:
        return "Keep the original", f"Nothing measured here beats {against}."
    if any(each.passes or each.undecided for each in decision.contenders):
        grounds = f"The evidence is too thin to show that anything beats {against}."
        return "Keep the original for now", grounds
    return "Keep the original", f"Nothing beats {against}: every faster model loses too much."


def _standing(winner: Contender, results: Results) -> str:
    if winner.row in (each.row for each in results.decision.passed):
        return "That is proven to be within the limit."
    if winner.reaches(winner.quality.value):
        return "That is estimated to be within the limit, and not proven."
    return "That is past the limit, but `report.ship` names it."


def _rule(results: Results) -> str:
    limits = results.decision.limits
    if results.decision.by_top1:
        limit = f"a {limits.max_accuracy_loss:g}-point loss (`report.max_accuracy_loss`)"
    else:
        limit = f"{limits.min_agreement:g}% agreement (`report.min_agreement`)"
    return f"The limit is {limit}, and each end of its interval is a one-sided 95% bound."


def _answer(contender: Contender | None, results: Results) -> str:
    if contender is None:
        return "the original."
    if contender.row is results.decision.row:
        return f"{contender.row.timing.title}, as above."
    return f"{contender.row.timing.title}, which {claim(contender, results)}."


def _serving(results: Results) -> str:
    row = results.decision.row
    preprocessing = results.preprocessing_of(row)
    text = "It takes {}×{} pixels, and {} a batch.".format(*preprocessing.crop, time_of(row))
    if cost := results.input_times.get(preprocessing):
        decoding, preparing = map(milliseconds, cost)
        text += f" A photograph takes another {decoding} ms to decode and {preparing} to prepare."
    return text


def _spelt(text: str, results: Results) -> str:
    for key, option in results.options.items():
        text = text.replace(f"`{key}`", f"`{option}`")
    return text
