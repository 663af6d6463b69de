"""Time every variant in each runtime and precision, interleaved, beside the unpruned model."""

from pareflow.backends.registry import runnable
from pareflow.flow.step import Step, run_step
from pareflow.measure.latency import require_baseline, time_artifacts
from pareflow.prune.config import baseline_of


def latency(step: Step) -> None:
    params, baseline = step.params.measure, baseline_of(step.params.prune.variants)
    original = [] if baseline in step.inputs("prune") else step.artifacts("model", "original")
    variants = step.artifacts("prune", "export", "quantize", "engine", "paddle")
    models = runnable(original + variants, params.runtimes, params.device)
    require_baseline(models, baseline)
    models += step.artifacts("search") if step.inputs("search") else []
    time_artifacts(models, baseline, step.params.latency, params.device).save(step.output)


run_step(latency)
