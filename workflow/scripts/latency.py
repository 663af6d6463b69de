"""Time all variants, interleaved, beside the unpruned model."""

from pareflow.flow.step import Step, run_step
from pareflow.measure.latency import TIMINGS, time_models
from pareflow.params import ORIGINAL, baseline_of
from pareflow.runtimes.catalogue import Int8Files, ModelFiles


def latency(step: Step) -> None:
    params, checkpoints = step.params, step.inputs("prune")
    models = {name: ModelFiles(checkpoints[name], f) for name, f in step.inputs("export").items()}
    if (baseline := baseline_of(params.prune.variants)) not in models:
        models = {ORIGINAL: ModelFiles(step.input("model"), step.input("original")), **models}
    timings = time_models(
        models,
        {name: Int8Files(folder) for name, folder in step.inputs("quantize").items()},
        baseline=baseline,
        runtimes=params.measure.runtimes,
        batch_sizes=params.latency.batch_sizes,
        threads=params.latency.threads,
        device=params.measure.device,
        seconds=params.latency.seconds,
    )
    timings.save(step.output / TIMINGS)


run_step(latency)
