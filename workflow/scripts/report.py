"""Write results.csv, metrics.json, index.html, the training files, and the data of `dvc plots`."""

from pareflow.flow.step import Step, run_step
from pareflow.images.crops import Crops
from pareflow.measure.latency import TIMINGS, Timings
from pareflow.measure.training.results import TrainingResults
from pareflow.params import ORIGINAL
from pareflow.prune.record import Record
from pareflow.quantize.record import Quantization
from pareflow.report.page import write_page
from pareflow.report.partitions import PlanResults
from pareflow.report.results import Scored, gather_results
from pareflow.report.tables import (
    write_finetuning_csv,
    write_frontier_csv,
    write_metrics,
    write_results_csv,
)
from pareflow.report.training import write_training_files
from pareflow.runtimes.catalogue import Int8Files, ModelFiles


def plans(step: Step) -> dict[str, PlanResults]:
    variants, timings = step.params.partition.variants, step.inputs("partition_latency")
    return {
        name: PlanResults(reason)
        if (reason := step.why_skipped(folder))
        else PlanResults.load(folder, timings[name], variants)
        for name, folder in step.inputs("partition").items()
        if variants
    }


def report(step: Step) -> None:
    checkpoints = {ORIGINAL: step.input("model"), **step.inputs("prune")}
    exports = {ORIGINAL: step.input("original"), **step.inputs("export")}
    predictions = {ORIGINAL: step.input("reference"), **step.inputs("accuracy")}
    quantized, models = step.inputs("quantize"), {}
    for name, checkpoint in checkpoints.items():
        files = ModelFiles(checkpoint, exports[name])
        models[name, "fp32"] = Scored(files, predictions[name], checkpoint)
    for name, folder in step.inputs("accuracy_int8").items():
        models[name, "int8"] = Scored(Int8Files(quantized[name]), folder, checkpoints[name])
    (training,) = step.inputs("training").values()
    results = gather_results(
        models,
        reference=step.input("reference"),
        timings=Timings.load(step.input("latency") / TIMINGS),
        evaluation=Crops.load(step.input("data") / "evaluation"),
        records={name: Record.load(folder) for name, folder in step.inputs("prune").items()},
        quantizations={name: Quantization.load(folder) for name, folder in quantized.items()},
        training=None if step.why_skipped(training) else TrainingResults.load(training),
        plans=plans(step),
    )
    write_results_csv(results, step.output / "results.csv")
    write_frontier_csv(results, step.output / "frontier.csv")
    write_finetuning_csv(results, step.output / "finetuning.csv")
    write_metrics(results, step.output / "metrics.json")
    if results.training:
        write_training_files(results.training, step.output)
    write_page(results, step.output / "index.html")


run_step(report)
