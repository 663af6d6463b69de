"""Where int8 pays on this host: in which runtime, and in which regions of the network.

Only time is asked here, so the graphs are rounded roughly, which takes seconds.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import onnx

from pareflow.backends.registry import find_backend
from pareflow.graph.macs import macs_by_node
from pareflow.images.dataset import Dataset
from pareflow.machine import allowed_threads
from pareflow.models.artifact import Artifact
from pareflow.quantize.calibration import calibrate
from pareflow.quantize.candidates import Candidates, RoughlyPrepared
from pareflow.quantize.config import CalibrationConfig
from pareflow.quantize.float_model import FloatModel
from pareflow.quantize.scheme import find_scheme
from pareflow.search.config import Goal
from pareflow.search.timing import speedups

_LEAST_GAIN = 1.015
# A region is tried in float unless even this many times the int8 speed would make it slow the whole
# by that share.
_BEST_IN_FLOAT, _HOPELESS = 1.5, 0.05


class Placement(NamedTuple):
    runtime: str
    in_float: dict[str, list[str]]  # each region's layers


class RoughGraphs:
    """Of one float model, in `folder`."""

    def __init__(self, model: Artifact, photographs: Dataset, goal: Goal, folder: Path) -> None:
        self._model, self._goal, self._folder = model, goal, folder
        source, few, threads = (
            FloatModel.load(model.file),
            photographs.at_most(2),
            allowed_threads(),
        )
        ranges = calibrate(source, few, CalibrationConfig(method="minmax"), threads).ranges
        self._prepared = RoughlyPrepared(source.model, ranges, few, threads)
        self._macs = macs_by_node(source.model, few[0])
        self._candidates: dict[str, Candidates] = {}

    def best_placement(
        self, runtimes: Sequence[str], half: bool, rival: Artifact
    ) -> Placement | None:
        """None if `rival`, the fastest float model, is as fast."""
        whole = [
            built
            for runtime in runtimes
            for built in find_backend(runtime).build(self.graph(runtime), "cpu")
            if built.exists and "int8" in built.precision and (half or built.precision == "int8")
        ]
        if not whole:
            return None
        gains = speedups(whole, rival, self._goal)
        best = max(whole, key=lambda each: gains[each].value)
        work, gain = sum(self._macs.values()), gains[best].value
        regions = {
            name: layers
            for name, layers in self._regions(best.runtime).items()
            if sum(map(self._macs.__getitem__, layers)) * (gain - _BEST_IN_FLOAT) < _HOPELESS * work
        }
        tried = {
            name: replace(self.graph(best.runtime, layers), precision=best.precision)
            for name, layers in regions.items()
        }
        changes = speedups(list(tried.values()), best, self._goal) if tried else {}
        faster = {}
        for name, model in tried.items():
            if changes[model].low > 1 and changes[model].value > _LEAST_GAIN:
                faster[name], gain = regions[name], gain * changes[model].value
        return Placement(best.runtime, faster) if gain > 1 else None

    def graph(self, runtime: str, in_float: Collection[str] = ()) -> Artifact:
        if runtime not in self._candidates:
            self._candidates[runtime] = Candidates(self._prepared, find_scheme(runtime), "portable")
        candidates, name = self._candidates[runtime], f"rough {len([*self._folder.iterdir()])}"
        graph = candidates.graph([each for each in candidates.layers if each not in in_float])
        onnx.save(graph, file := self._folder / f"{name}.onnx")
        return replace(self._model.derived(runtime, "int8", file), variant=name)

    def _regions(self, runtime: str) -> dict[str, list[str]]:
        """The first layer, attention, and the layers at each resolution. None is all of them."""
        weighted, layers = self._prepared.layers, self._candidates[runtime].layers
        names = dict.fromkeys(self._prepared.attention, "attention")
        for layer in weighted:
            positions = self._macs[layer.name] // (layer.channels * layer.depth)
            at = f"the layers at {positions:,} positions" if positions > 1 else "the pooled layers"
            names[layer.name] = "the first layer" if layer is weighted[0] else at
        regions = defaultdict(list)
        for name in layers:
            regions[names[name]].append(name)
        return dict(regions) if len(regions) > 1 else {}
