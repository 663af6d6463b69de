"""What the steps have built, as the results that the report is written from."""

from pareflow.backends.absences import Absence, absences_in, skipped
from pareflow.flow.step import Step
from pareflow.images.crops import Crops
from pareflow.measure.latency import TIMINGS, Timings
from pareflow.measure.training.results import TrainingResults
from pareflow.models.card import Card, why_no_module
from pareflow.params import Params
from pareflow.prune.config import ORIGINAL
from pareflow.prune.record import PruningRecord
from pareflow.quantize.record import Quantization
from pareflow.report.decision import Limits
from pareflow.report.partitions import Split
from pareflow.report.results import Results
from pareflow.report.rows import gather_rows

_SCORING = ("reference", "accuracy", "accuracy_int8", "accuracy_engine", "accuracy_paddle")


def gather_results(step: Step) -> Results:
    timings = Timings.load(step.input("latency") / TIMINGS)
    evaluation = Crops.load(step.input("data") / "evaluation")
    predictions = [folder for name in _SCORING for folder in step.inputs(name).values()]
    checkpoints = {ORIGINAL: step.input("model"), **step.inputs("prune")}
    exports, parts_timings = step.inputs("export"), step.inputs("partition_latency")
    split = [name for name in step.params.partition.variants if name in exports]
    training = step.inputs("training").get("")
    return Results(
        card=Card.of_checkpoint(step.input("model")),
        calibration=Crops.load(step.input("data") / "calibration"),
        evaluation=evaluation,
        timings=timings,
        rows=gather_rows(timings, predictions, checkpoints, evaluation.labels),
        limits=Limits(**step.params.report.model_dump()),
        records={name: PruningRecord.load(folder) for name, folder in step.inputs("prune").items()},
        quantizations={n: Quantization.load(f) for n, f in step.inputs("quantize").items()},
        training=TrainingResults.load(training) if training else None,
        plans={
            plan: {name: Split.load(folder / name, parts_timings[plan] / name) for name in split}
            for plan, folder in step.inputs("partition").items()
        },
        absences=_absences(step, timings),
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


def _absences(step: Step, timings: Timings) -> list[Absence]:
    params, absences = step.params, []
    if "torch" in params.measure.runtimes and (reason := why_no_module(step.input("model"))):
        built = dict.fromkeys([timings.baseline, *step.inputs("prune")], reason)
        absences += skipped(built, ["torch"], ["fp32"])
    absences += skipped(step.skipped("prune"), params.measure.runtimes, ["fp32"])
    absences += skipped(step.skipped("quantize"), ["onnxruntime"], ["int8"])
    absences += skipped(step.skipped("engine"), ["tensorrt"], params.engine.precisions)
    absences += skipped(step.skipped("paddle"), ["paddle"], ["fp32", "int8"])
    for folder in (*step.inputs("engine").values(), *step.inputs("paddle").values()):
        absences += absences_in(folder)
    return absences
