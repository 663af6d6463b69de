"""The accuracy guard: keep the fewest layers in float that bring the loss within its limit."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

from pareflow.progress import progress
from pareflow.quantize.candidates import Candidates, Prepared
from pareflow.quantize.config import QuantizeConfig
from pareflow.quantize.judge import Judge
from pareflow.quantize.scheme import Scheme
from pareflow.tasks.task import LossEstimate

logger = logging.getLogger(__name__)

_RANKING_PHOTOGRAPHS = 32
_RUINED = 20  # points


class Guarded(NamedTuple):
    candidates: Candidates
    layers: list[str]  # those in int8
    verdict: LossEstimate
    unguarded: LossEstimate
    equalized: bool
    sensitivities: dict[str, float]  # the loss with only that layer in int8; empty if not needed


def guard(
    prepared: Prepared,
    scheme: Scheme,
    judge: Judge,
    config: QuantizeConfig,
    slower: Collection[str] = (),
) -> Guarded:
    def judged(model: Prepared) -> tuple[Candidates, LossEstimate]:
        candidates = Candidates(model, scheme, config.target, slower)
        return candidates, judge(
            candidates.graph(candidates.layers), simulated=candidates.simulated
        )

    candidates, unguarded = judged(prepared)
    verdict, equalized, max_loss = unguarded, False, config.max_loss
    if max_loss is not None and _is_worth_equalizing(prepared, scheme, verdict.loss, max_loss):
        logger.info("%s would lose %.1f points; equalizing channels", scheme.file, verdict.loss)
        evened, evened_verdict = judged(prepared.equalized(scheme.rounds_outputs))
        if _is_better(evened_verdict, verdict, max_loss):
            candidates, verdict, equalized = evened, evened_verdict, True
    if max_loss is None or verdict.loss <= max_loss:
        return Guarded(candidates, candidates.layers, verdict, unguarded, equalized, {})

    logger.info("%s would still lose %.1f points; ranking the layers", scheme.file, verdict.loss)
    # Ranked on other photographs than those that judge the outcome.
    quick = Judge(prepared.model, prepared.images.at_most(_RANKING_PHOTOGRAPHS), prepared.threads)
    sensitivities = {
        name: quick(candidates.graph([name]), simulated=candidates.simulated).steady_loss
        for name in progress(candidates.layers, "ranking layers")
    }

    @cache
    def keeping(floats: frozenset[str]) -> LossEstimate:
        graph = candidates.graph([name for name in candidates.layers if name not in floats])
        return judge(graph, simulated=candidates.simulated)

    kept = fewest_to_keep(sensitivities, lambda floats: keeping(frozenset(floats)).loss, max_loss)
    layers = [name for name in candidates.layers if name not in kept]
    return Guarded(
        candidates, layers, keeping(frozenset(kept)), unguarded, equalized, sensitivities
    )


def _is_worth_equalizing(prepared: Prepared, scheme: Scheme, loss: float, limit: float) -> bool:
    """Near the limit too, as the loss is an estimate, unless that would slow the model."""
    if limit / 2 < loss <= limit:
        evened = prepared.equalized(scheme.rounds_outputs)
        return len(evened.model.graph.node) == len(prepared.model.graph.node)
    return loss > limit


def _is_better(equalized: LossEstimate, plain: LossEstimate, limit: float) -> bool:
    """By the steady estimate, as one changed answer moves the other more than equalizing may."""
    if (equalized.loss <= limit) != (plain.loss <= limit):
        return equalized.loss <= limit
    # Where both are ruined, the comparison is noise, and equalizing seldom does harm.
    return equalized.steady_loss < plain.steady_loss or plain.loss > _RUINED


def fewest_to_keep(
    sensitivities: dict[str, float], loss: Callable[[Collection[str]], float], limit: float
) -> list[str]:
    """Keeping none is known to lose too much, and keeping all to lose nothing."""
    ranked = sorted(sensitivities, key=sensitivities.__getitem__, reverse=True)
    enough = 1
    while enough < len(ranked) and loss(ranked[:enough]) > limit:
        enough *= 2
    counts = range(min(enough, len(ranked)))
    count = bisect_left(counts, True, enough // 2 + 1, key=lambda n: loss(ranked[:n]) <= limit)
    kept = ranked[:count]
    # Two layers can both be sensitive through one tensor, so the shortest prefix may hold spares.
    for name in reversed(kept[:-1]):
        if loss(fewer := [other for other in kept if other != name]) <= limit:
            kept = fewer
    return kept
