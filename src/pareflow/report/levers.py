"""What each lever of the search gave, on the way to one of its finalists."""

from math import log
from typing import NamedTuple

from pareflow.report.results import Results
from pareflow.search.record import Attempt


class Lever(NamedTuple):
    name: str
    choice: str
    speedup: float
    loss: float | None  # forecast; None where it is counted with the next


class Levers(NamedTuple):
    finalist: Attempt
    steps: list[Lever]  # whose speed-ups multiply to the finalist's, and whose losses add up
    stable: bool


def levers_of(results: Results) -> Levers | None:
    """For the estimated answer if the search made it, and otherwise for its boldest finalist."""
    if not (record := results.search) or not record.finalists:
        return None
    key = results.decision.rows["estimated"].timing.key
    key = key if key in record.finalists else record.finalists[-1]
    finalist = next(each for each in record.attempts if each.model.key == key)
    (_, runtime, precision), variant = key, record.variant(key[0])
    unchanged = {a.model.key[1:]: a for a in record.attempts_of(record.variants[0].name)}
    # Where the runtime has no float32, it is counted with the precision.
    plain = unchanged[runtime, "fp32"].speedup if (runtime, "fp32") in unchanged else 1
    rounded = unchanged.get((runtime, precision)) or next(iter(unchanged.values()))
    steps = [
        Lever("Runtime", runtime, plain, 0),
        Lever("Precision", precision, rounded.speedup / plain, finalist.loss - variant.loss),
    ]
    if variant.start:
        gain, harm = finalist.speedup / rounded.speedup, variant.loss + variant.recovered
        # The two were timed together, and share the gain as their kernels' times would have it.
        by_size = gain ** (log(variant.speedup_by_size) / log(variant.speedup))
        is_pruned = variant.speedup > variant.speedup_by_size * 1.001
        if variant.size != record.variants[0].size:
            size = "{}×{}".format(*variant.size)
            steps.append(Lever("Input size", size, by_size, None if is_pruned else harm))
        if is_pruned:
            steps.append(
                Lever("Pruning", f"to {variant.macs:.0%} of the MACs", gain / by_size, harm)
            )
    if variant.training_minutes:
        minutes = f"{variant.training_minutes:.1f} minutes"
        steps.append(Lever("Distillation", minutes, 1, -variant.recovered))
    timed = finalist, rounded, unchanged.get((runtime, "fp32"), rounded)
    return Levers(finalist, steps, all(each.stable for each in timed))
