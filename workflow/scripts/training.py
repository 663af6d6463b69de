"""Time a training step of every variant, with im2col convolutions and native ones."""

from pareflow.flow.step import Skip, Step, run_step
from pareflow.models.card import why_no_module
from pareflow.prune.config import baseline_of


def training(step: Step) -> None:
    params = step.params.training
    if not params.batch_sizes:
        raise Skip("training.batch_sizes is empty.")
    if reason := why_no_module(step.input("model")):
        raise Skip(reason)

    # Only now, so that a step that is turned off does not wait for torch.
    import torch

    from pareflow.measure.training.benchmark import benchmark_training
    from pareflow.models.checkpoint import load_checkpoint
    from pareflow.models.int8_checkpoint import save_int8_checkpoint

    torch.set_flush_denormal(True)  # before loading starts the threads, which inherit it
    baseline = baseline_of(step.params.prune.variants)
    folders = {baseline: step.input("model"), **step.inputs("prune")}
    models = {name: load_checkpoint(folder) for name, folder in folders.items()}
    results = benchmark_training(models, baseline, params)
    results.save(step.output)
    if params.quantize:
        for name, model in models.items():
            save_int8_checkpoint(model, step.output / "int8" / name)


run_step(training)
