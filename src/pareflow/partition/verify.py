"""Proving that a chain of parts computes what the whole model does."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

from pareflow.errors import PareflowError, some_of
from pareflow.graph.difference import Difference, difference
from pareflow.graph.files import read_onnx
from pareflow.graph.nodes import is_quantized
from pareflow.partition.boundaries import rank_varies
from pareflow.partition.causes import broken_fusion, random_nodes, seed
from pareflow.partition.config import Tolerances
from pareflow.partition.graph import Graph
from pareflow.partition.integrity import MismatchError, check_content, check_validity, check_wiring
from pareflow.partition.manifest import Comparison, Manifest, PartEntry, Status, Verification
from pareflow.partition.session import Session, Values, exposing, options_for

_REDUCED_RTOL = 0.1  # for float16 and int8, where a cut can move a value by a whole step


def run_whole(
    graph: Graph, names: list[str], samples: Sequence[Values], *, optimised: bool
) -> tuple[list[Values], dict[str, str]]:
    """Its outputs and these tensors for each sample, and their types."""
    model = seed(exposing(graph.model, names))
    session = Session(graph.file, options_for(optimised=optimised), model)
    return [session.run(sample) for sample in samples], session.types


class Verifier:
    """It reads the parts back from their files."""

    def __init__(
        self,
        graph: Graph,
        folder: Path,
        manifest: Manifest,
        samples: Sequence[Values],
        tolerances: Tolerances,
    ) -> None:
        self._graph, self._folder, self._parts = graph, folder, manifest.parts
        self._samples, self._tolerances = samples, tolerances
        self._names = [name for part in manifest.parts for name in part.outputs]

    def verify(self, inputs: str) -> Verification:
        """Raises MismatchError. `inputs` says where the samples came from."""
        graph, files = self._graph, [self._folder / part.file for part in self._parts]
        check_wiring(graph, self._parts)
        expected, types = run_whole(graph, self._names, self._samples, optimised=False)
        varies = any(rank_varies([run[name] for run in expected]) for name in self._names)
        for file in files:
            check_validity(graph, file, rank_varies=varies)
        crossing = dict.fromkeys(name for part in self._parts for name in part.inputs)
        halves = [name for name in crossing if "(float16)" in types.get(name, "")]
        exact = self._compare(expected, optimised=False, rtol=_REDUCED_RTOL if halves else None)
        notes = _about_nan(exact)
        for file in files:
            check_content(graph, file)

        quantized = is_quantized(graph.model.graph)
        close = self._compare_optimised(reduced=bool(halves) or quantized)
        off, on = _summed(exact), _summed(close)
        if off.identical and on.largest:
            parts = ((file, read_onnx(file)) for file in files)
            notes.append(broken_fusion((graph.file, exposing(graph.model, [])), parts))
            if quantized:
                notes.append("Reduced precision: in int8, that can move a value by a whole step.")
        if halves:
            notes.append(
                f"Reduced precision: {some_of(halves)} crosses as float16, where the whole model "
                "may keep float32 between its nodes."
            )
        if random := sorted({node.op_type for node in random_nodes(graph.model)}):
            notes.append(
                f"The model has random operators ({some_of(random)}). Both sides were given the "
                "same seeds for this comparison; in use, their outputs differ."
            )
        status: Status = "random" if random else "exact" if off.identical else "inexact"
        return Verification(status, inputs, self._tolerances.atol, off, on, notes)

    def _compare_optimised(self, *, reduced: bool) -> list[tuple[str, Difference]]:
        # Putting out a boundary breaks the whole's fusions too, so outputs come from a plain run.
        exposed, _ = run_whole(self._graph, self._names, self._samples, optimised=True)
        plain, _ = run_whole(self._graph, [], self._samples, optimised=True)
        expected = [
            boundaries | outputs for boundaries, outputs in zip(exposed, plain, strict=True)
        ]
        rtol = max(self._tolerances.rtol, _REDUCED_RTOL if reduced else 0)
        return self._compare(expected, optimised=True, rtol=rtol)

    def _compare(
        self, expected: Sequence[Values], optimised: bool, rtol: float | None
    ) -> list[tuple[str, Difference]]:
        """Runs the chain, one part in memory at a time. With no `rtol`, every bit must match."""
        values, gaps = [dict(sample) for sample in self._samples], []
        for part in self._parts:
            results = self._run(part, part.outputs, values, optimised)
            for name, gap in self._gaps(part.outputs, expected, results):
                if _fails(gap, rtol):
                    name, gap = (rtol is None and self._first_inside(part, values)) or (name, gap)
                    raise MismatchError(_mismatch(name, gap, part.file, optimised))
                gaps.append((name, gap))
            for known, result in zip(values, results, strict=True):
                known |= {name: result[name] for name in part.outputs}
        return gaps

    def _first_inside(self, part: PartEntry, values: list[Values]) -> tuple[str, Difference] | None:
        nodes = self._read(part).graph.node
        names = [name for node in nodes for name in node.output if name in self._graph.makers]
        expected, _ = run_whole(self._graph, names, self._samples, optimised=False)
        gaps = self._gaps(names, expected, self._run(part, names, values, optimised=False))
        return next(((name, gap) for name, gap in gaps if not gap.identical), None)

    def _run(
        self, part: PartEntry, names: list[str], values: list[Values], optimised: bool
    ) -> list[Values]:
        model = self._read(part)
        if missing := set(part.outputs) - {output.name for output in model.graph.output}:
            raise MismatchError(f"{part.file} does not put out {some_of(sorted(missing))}.")
        options = options_for(optimised=optimised)
        try:
            session = Session(self._folder / part.file, options, seed(exposing(model, names)))
            return [
                session.run({n: known[n] for n in part.inputs if n in known}) for known in values
            ]
        except PareflowError as error:
            raise MismatchError(str(error)) from error

    def _gaps(
        self, names: list[str], expected: Sequence[Values], actual: Sequence[Values]
    ) -> Iterator[tuple[str, Difference]]:
        for name in names:
            for whole, chain in zip(expected, actual, strict=True):
                yield name, difference(whole[name], chain[name], self._tolerances.atol)

    def _read(self, part: PartEntry) -> onnx.ModelProto:
        return read_onnx(self._folder / part.file)


def _fails(gap: Difference, rtol: float | None) -> bool:
    return not gap.identical if rtol is None else gap.relative > rtol


def _mismatch(name: str, gap: Difference, file: str, optimised: bool) -> str:
    amount = (
        f"by up to {gap.largest:.3g}, in {gap.above_atol} of {gap.values} values above atol"
        if np.isfinite(gap.largest)
        else "in its shape, its type, or where it is not a finite number"
    )
    cause = (
        " With it off they match, so the model magnifies a change in rounding. Cut elsewhere, or "
        "raise --rtol."
    )
    return (
        f"The parts do not equal the whole. The first tensor to diverge is '{name}', in {file}: "
        f"{amount}, with the optimiser {'on' if optimised else 'off'}.{cause * optimised}"
    )


def _about_nan(gaps: list[tuple[str, Difference]]) -> list[str]:
    with_nan = list(dict.fromkeys(name for name, gap in gaps if gap.nans))
    informative = {name for name, gap in gaps if gap.nans < gap.values}
    if blank := [name for name in with_nan if name not in informative]:
        raise MismatchError(
            f"{some_of(blank)} is NaN throughout, in the whole model too, so these inputs prove "
            "nothing. Give others with --inputs."
        )
    note = f"{some_of(with_nan)} holds NaN, in the same places as in the whole model."
    return [note] if with_nan else []


def _summed(gaps: list[tuple[str, Difference]]) -> Comparison:
    name, worst = max(gaps, key=lambda entry: entry[1].largest)
    return Comparison(
        identical=all(gap.identical for _, gap in gaps),
        largest=worst.largest,
        tensor=name if worst.largest else None,
        above_atol=sum(gap.above_atol for _, gap in gaps),
        values=sum(gap.values for _, gap in gaps),
    )
