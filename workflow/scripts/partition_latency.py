"""Time each part of one plan's splits, beside its whole model."""

from pareflow.flow.step import Step, run_step
from pareflow.models.card import ONNX
from pareflow.partition.timing import time_parts


def partition_latency(step: Step) -> None:
    params, splits = step.params, step.input("partition")
    exports = step.inputs("export")
    for variant in (name for name in params.partition.variants if name in exports):
        timings = time_parts(
            exports[variant] / ONNX,
            splits / variant,
            threads=params.latency.threads,
            seconds=params.latency.seconds / 2,
        )
        (step.output / variant).mkdir()
        timings.save(step.output / variant)


run_step(partition_latency)
