"""Time each part of each split, beside its whole model."""

from pareflow.flow.step import Step, run_step
from pareflow.measure.latency import TIMINGS
from pareflow.measure.parts import time_parts
from pareflow.models.card import ONNX


def partition_latency(step: Step) -> None:
    params = step.params
    for plan, folder in step.inputs("partition").items():
        for variant in [] if step.why_skipped(folder) else params.partition.variants:
            timings = time_parts(
                step.inputs("export")[variant] / ONNX,
                folder / variant,
                threads=params.latency.threads,
                seconds=params.latency.seconds / 2,
            )
            (step.output / plan / variant).mkdir(parents=True)
            timings.save(step.output / plan / variant / TIMINGS)


run_step(partition_latency)
