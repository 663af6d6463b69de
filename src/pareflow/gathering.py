"""What the steps have built, as the results that the report is written from."""

import numpy as np

from pareflow.flow.step import Step
from pareflow.images.crops import Crops
from pareflow.measure.predictions import Predictions
from pareflow.measure.timings import Timing, Timings
from pareflow.measure.training.results import TrainingResults
from pareflow.models.artifact import ORIGINAL
from pareflow.models.card import Description
from pareflow.params import Params
from pareflow.partition.manifest import Manifest
from pareflow.prune.record import PruningRecord
from pareflow.quantize.record import Quantization
from pareflow.report.results import Results, Split
from pareflow.report.rows import Row
from pareflow.tasks import TASKS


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
    scored, training = {model.key: model for model in listed}, step.inputs("training").get("")
    split = [name for name in step.params.partition.variants if name in step.inputs("export")]

    def row_of(timing: Timing) -> Row:
        model, cost = scored[timing.key], described[timing.name].cost
        predictions, baseline = np.array(model.ranking), timings.baseline_of(timing)
        quality = TASKS[card.task].quality(predictions, original, evaluation.labels)
        return Row(model, timing, baseline, predictions, quality, cost, model.size_bytes)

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
        rows=list(map(row_of, timings.timings)),
        limits=step.params.report,
        cards={name: description.card for name, description in described.items()},
        records={name: PruningRecord.load(folder) for name, folder in step.inputs("prune").items()},
        quantizations={n: Quantization.load(f) for n, f in step.inputs("quantize").items()},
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
