"""What the steps have built, as the results that the report is written from."""

import numpy as np

from pareflow.flow.step import Step
from pareflow.images.crops import Crops
from pareflow.measure.predictions import Predictions
from pareflow.measure.timings import Timings
from pareflow.measure.training.results import TrainingResults
from pareflow.models.artifact import ORIGINAL
from pareflow.models.card import Description
from pareflow.params import Params
from pareflow.prune.record import PruningRecord
from pareflow.quantize.record import Quantization
from pareflow.report.partitions import Split
from pareflow.report.results import Results
from pareflow.report.rows import gather_rows


def gather_results(step: Step) -> Results:
    timings = Timings.load(step.input("latency"))
    evaluation = Crops.load(step.photographs("evaluation"))
    card, folders = Description.load(step.input("model")).card, step.inputs("accuracy")
    reference = Predictions.load(step.input("reference")).versions
    variants = [each for folder in folders.values() for each in Predictions.load(folder).versions]
    listed = variants if timings.baseline in folders else reference + variants
    original = np.array(next(model.ranking for model in reference if model.exists))
    checkpoints = {ORIGINAL: step.input("model"), **step.inputs("prune")}
    exports, parts_timings = step.inputs("export"), step.inputs("partition_latency")
    split = [name for name in step.params.partition.variants if name in exports]
    training = step.inputs("training").get("")
    return Results(
        card=card,
        calibration=Crops.load(step.photographs("calibration")),
        evaluation=evaluation,
        timings=timings,
        original=original,
        rows=gather_rows(timings, listed, original, checkpoints, evaluation.labels),
        limits=step.params.report,
        records={name: PruningRecord.load(folder) for name, folder in step.inputs("prune").items()},
        quantizations={n: Quantization.load(f) for n, f in step.inputs("quantize").items()},
        training=TrainingResults.load(training) if training else None,
        plans={
            plan: {name: Split.load(folder / name, parts_timings[plan] / name) for name in split}
            for plan, folder in step.inputs("partition").items()
        },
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
