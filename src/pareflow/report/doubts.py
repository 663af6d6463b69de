"""What a report does not settle, and what would settle it."""

import math
from collections.abc import Iterator

from pareflow.errors import some_of
from pareflow.models.card import ASSUMED_NORMALISATION
from pareflow.report.results import Results
from pareflow.report.wording import claim, speed_of

_FULL_COVERAGE, _UNFOUNDED_COVERAGE = 0.9, 0.5  # shares of the classes


def doubts_about(results: Results) -> list[str]:
    kinds = _of_setting, _of_photographs, _of_accuracy, _of_timing
    return [doubt for kind in kinds for doubt in kind(results)]


def is_unfounded(results: Results) -> bool:
    is_sample = results.evaluation.source == "sample"
    return is_sample or results.card.random_weights or _coverage(results) < _UNFOUNDED_COVERAGE


def _coverage(results: Results) -> float:
    """The share of the model's classes that the evaluation has. All, if that is not known."""
    labels = results.evaluation.labels
    return len(set(labels)) / results.card.outputs if labels else 1


def _of_setting(results: Results) -> Iterator[str]:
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
    if (own := results.card.own_crop) and own != (crop := results.card.preprocessing.crop):
        yield (
            "`model.preprocessing` runs the original at {}×{}, where its source has {}×{}, and "
            "every speed-up and loss is against that. If it was not trained so, leave a smaller "
            "input to the search, or give a variant a `size`."
        ).format(*crop, *own)


def _of_photographs(results: Results) -> Iterator[str]:
    evaluation = results.evaluation
    if results.calibration.source == "sample" and evaluation.source != "sample":
        yield (
            "The models were calibrated on the demonstration photographs, so they may lose more "
            "than they need to. Point `data.calibration` at your own."
        )
    if evaluation.labels and evaluation.source == results.calibration.source != "imagenette":
        yield (
            f"Both sets come from {evaluation.source}. If the model was trained on those, it "
            "knows them, and losses look larger than they are. Point `data.evaluation` at others."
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


def _of_accuracy(results: Results) -> Iterator[str]:
    """About the estimated answer, or else the most hopeful model that could go either way."""
    decision, evaluation = results.decision, results.evaluation
    estimated, failed = decision.answers["estimated"], decision.sequence[len(decision.passed) :]
    if estimated and estimated.passes and estimated not in decision.passed and failed:
        yield (
            f"{estimated.row.timing.title} is not proven, although its own bound is within the "
            f"limit. Testing stopped at {failed[0].row.timing.title}, which looked safer "
            f"beforehand. It {claim(failed[0], results)}."
        )
        return
    undecided = [each for each in decision.unproven if each.undecided]
    if not undecided:
        return
    best = min(undecided, key=lambda c: (c is not estimated, c.photographs_needed or math.inf))
    figures = "" if best is estimated else f", which {claim(best, results)}"
    opening = f"{len(evaluation):,} photographs are too few to prove {best.row.timing.title}"
    more = " Raise `data.evaluation_images`." if evaluation.undrawn else ""
    if needed := best.photographs_needed:
        yield f"{opening}{figures}. At that rate, about {needed:,} would settle it.{more}"
    elif not best.reaches(best.quality.value):
        yield f"{opening}{figures}. It is probably past the limit.{more}"
    else:
        yield f"{opening}{figures}. It is at the limit, which no number of them would show."


def _of_timing(results: Results) -> Iterator[str]:
    decision = results.decision
    longer = "A larger `latency.seconds`, on a quiet machine, would settle it."
    if decision.winner and not decision.winner.lead.stable:
        yield f"The timing was unstable, so the speed-up may be far off. {longer}"
    elif tied := next((each for each in decision.unproven if each in decision.passed), None):
        yield (
            f"The timings overlap: {tied.row.timing.title} is accurate enough, and "
            f"{speed_of(tied.row, results)}. {longer}"
        )
    elif second := decision.close_second:
        yield f"The timings overlap: {second.row.timing.title} may be as fast. {longer}"
