"""Time each part of one plan's splits, beside its whole model."""

from pareflow.flow.step import Step, run_step
from pareflow.measure.latency import TIMINGS
from pareflow.measure.parts import time_parts
from pareflow.models.card import ONNX


def partition_latency(step: Step) -> None:
    params, splits = step.params, step.input("partition")
    for variant in params.partition.variants:
        timings = time_parts(
            step.inputs("export")[variant] / ONNX,
            splits / variant,
            threads=params.latency.threads,
            seconds=params.latency.seconds / 2,
        )
        (step.output / variant).mkdir()
        timings.save(step.output / variant / TIMINGS)


run_step(partition_latency)
