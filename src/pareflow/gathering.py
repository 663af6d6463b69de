"""What the steps have built, as the results that the report is written from."""

import numpy as np

from pareflow.flow.step import Step
from pareflow.images.crops import Crops
from pareflow.measure.inputs import time_inputs
from pareflow.measure.predictions import Predictions
from pareflow.measure.timings import Timings
from pareflow.measure.training.results import TrainingResults
from pareflow.models.artifact import ORIGINAL
from pareflow.models.card import Description
from pareflow.params import Params
from pareflow.partition.manifest import Manifest
from pareflow.prune.record import PruningRecord
from pareflow.quantize.record import Quantization
from pareflow.report.results import Results, Split
from pareflow.report.rows import rows_of
from pareflow.search.finalists import Finalists


def gather_results(step: Step) -> Results:
    timings = Timings.load(step.input("latency"))
    evaluation = Crops.load(step.photographs("evaluation"))
    card, folders = Description.load(step.input("model")).card, step.inputs("accuracy")
    reference = Predictions.load(step.input("reference")).versions
    variants = [each for folder in folders.values() for each in Predictions.load(folder).versions]
    listed = variants if timings.baseline in folders else reference + variants
    original = np.array(next(model.ranking for model in reference if model.exists))
    checkpoints = {ORIGINAL: step.input("model"), **step.inputs("prune")}
    described = {name: Description.load(folder) for name, folder in checkpoints.items()}
    records = {name: PruningRecord.load(folder) for name, folder in step.inputs("prune").items()}
    quantizations = {n: Quantization.load(f) for n, f in step.inputs("quantize").items()}
    if finalists := next(map(Finalists, step.inputs("search").values()), None):
        listed += Predictions.load(step.input("search_accuracy")).versions
        described |= finalists.described
        records |= finalists.prunings
        quantizations |= finalists.quantizations
    cards = {name: description.card for name, description in described.items()}
    training = step.inputs("training").get("")
    split = [name for name in step.params.partition.variants if name in step.inputs("export")]

    def split_of(plan: str, name: str) -> Split:
        parts, timed = (
            step.inputs(each)[plan] / name for each in ("partition", "partition_latency")
        )
        whole_ms, *parts_ms = (timing.percentile(50) for timing in Timings.load(timed).timings)
        return Split(parts, Manifest.load(parts), whole_ms, parts_ms)

    return Results(
        card=card,
        calibration=Crops.load(step.photographs("calibration")),
        evaluation=evaluation,
        timings=timings,
        original=original,
        rows=rows_of(timings, listed, described, original, evaluation.labels),
        limits=step.params.report,
        cards=cards,
        records=records,
        quantizations=quantizations,
        search=finalists.record if finalists else None,
        input_times=time_inputs(evaluation, (each.preprocessing for each in cards.values())),
        training=TrainingResults.load(training) if training else None,
        plans={plan: {n: split_of(plan, n) for n in split} for plan in step.inputs("partition")},
        absences=[model for model in listed if not model.exists],
        skipped={
            f"{name} {variant}".strip(): reason
            for name in ("training", "partition")
            for variant, reason in step.skipped(name).items()
        },
        parameters={
            name: getattr(step.params, name).model_dump(exclude_unset=True)
            for name in Params.model_fields
            if name != "version"
        },
    )
