"""Time every version of every variant, interleaved, beside the unpruned model."""

from pareflow.backends.catalogue import (
    engine_versions,
    float_versions,
    int8_versions,
    paddle_versions,
)
from pareflow.flow.step import Step, run_step
from pareflow.measure.latency import TIMINGS, time_versions
from pareflow.models.card import Card
from pareflow.prune.config import ORIGINAL, baseline_of

MAKERS = {"quantize": int8_versions, "engine": engine_versions, "paddle": paddle_versions}


def latency(step: Step) -> None:
    params, checkpoints = step.params, step.inputs("prune")
    folders = {name: (checkpoints[name], export) for name, export in step.inputs("export").items()}
    if (baseline := baseline_of(params.prune.variants)) not in folders:
        folders = {ORIGINAL: (step.input("model"), step.input("original")), **folders}
    versions = []
    for name, pair in folders.items():
        versions += float_versions(name, *pair, params.measure.runtimes, params.measure.device)
    for maker, versions_in in MAKERS.items():
        for name, folder in step.inputs(maker).items():
            versions += versions_in(name, folder)
    timings = time_versions(
        versions,
        baseline,
        Card.of_checkpoint(step.input("model")).preprocessing.shape,
        batch_sizes=params.latency.batch_sizes,
        threads=params.latency.threads,
        device=params.measure.device,
        seconds=params.latency.seconds,
    )
    timings.save(step.output / TIMINGS)


run_step(latency)
