"""Running a new engine, profile by profile, on made-up pictures."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pareflow.backends.tensorrt.build_graph import BuildGraph
from pareflow.backends.tensorrt.check import Reference
from pareflow.backends.tensorrt.inference import InferenceTRT
from pareflow.backends.tensorrt.inputs import made_up_inputs
from pareflow.backends.tensorrt.record import EngineRecord, ProfileCheck
from pareflow.backends.tensorrt.trtexec import Trtexec
from pareflow.graph.feed import Arrays
from pareflow.machine import usable_cores


class Trials:
    """Each way raises if the engine is wrong."""

    def __init__(self, record: EngineRecord, graph: BuildGraph, device: int) -> None:
        self._signature, self._graph, self._device = record.signature, graph, device
        self._reference = Reference(graph.file, record.signature, record.precision, usable_cores())

    def in_python(self, engine: Path) -> list[ProfileCheck]:
        trials = []
        with InferenceTRT(engine, self._device) as runner:
            for _, batch in self._signature.profiles:
                # So that what is judged is a graph's replay, on inputs that it has not seen.
                for seed in (1, 2):
                    runner.run(self._inputs(batch, seed))
                inputs = self._inputs(batch)
                trials.append(self._reference.judge(batch, inputs, runner.run(inputs)))
        return trials

    def by_trtexec(self, engine: Path, trtexec: Trtexec) -> list[ProfileCheck]:
        trials = []
        for profile, (_, batch) in enumerate(self._signature.profiles):
            inputs = self._inputs(batch)
            ran = trtexec.benchmark(engine, self._signature, profile, inputs, self._device)
            outputs = [ran.outputs.get(name, np.empty(0)) for name in self._signature.outputs]
            trial = self._reference.judge(batch, inputs, outputs)
            trials.append(
                replace(
                    trial,
                    trtexec_ms=ran.compute_ms,
                    trtexec_with_transfers_ms=ran.with_transfers_ms,
                )
            )
        return trials

    def _inputs(self, batch: int, seed: int = 0) -> Arrays:
        graph = self._graph
        return made_up_inputs(self._signature, batch, graph.preprocessing, graph.ranges, seed)
