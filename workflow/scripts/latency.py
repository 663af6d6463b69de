"""Time all variants, interleaved, beside the unpruned model."""

from pareflow.flow.step import Step, run_step
from pareflow.measure.latency import TIMINGS, time_models
from pareflow.params import ORIGINAL
from pareflow.runtimes.catalogue import ModelFiles


def latency(step: Step) -> None:
    params, checkpoints = step.params, step.inputs("prune")
    models = {name: ModelFiles(checkpoints[name], f) for name, f in step.inputs("export").items()}
    unpruned = [name for name, variant in params.prune.variants.items() if variant.unchanged]
    if not unpruned:
        models = {ORIGINAL: ModelFiles(step.input("model"), step.input("original")), **models}
    timings = time_models(
        models,
        baseline=unpruned[0] if unpruned else ORIGINAL,
        runtimes=params.measure.runtimes,
        batch_sizes=params.latency.batch_sizes,
        threads=params.latency.threads,
        device=params.measure.device,
        seconds=params.latency.seconds,
    )
    timings.save(step.output / TIMINGS)


run_step(latency)
