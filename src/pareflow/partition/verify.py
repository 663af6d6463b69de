"""Proving that a chain of parts computes what the whole model does."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import ModelProto

from pareflow.errors import PareflowError, some_of
from pareflow.graph.difference import Difference, combined, difference
from pareflow.graph.files import read_onnx
from pareflow.graph.nodes import is_quantized
from pareflow.graph.sessions import saving_optimised, session_options
from pareflow.partition.config import Tolerances
from pareflow.partition.graph import Graph
from pareflow.partition.integrity import MismatchError, check_content, check_validity, check_wiring
from pareflow.partition.manifest import Comparison, PartEntry, Status, Verification
from pareflow.partition.session import (
    Observed,
    Session,
    Values,
    instrumented,
    observe,
    random_nodes,
)
from pareflow.partition.whole import WholeModel

_REDUCED_RTOL = 0.1  # for float16 and int8, where a cut can move a value by a whole step

_Tensors = Mapping[str, Observed]
_Gaps = dict[str, Difference]  # by tensor, over all the samples


@dataclass(frozen=True)
class Verifier:
    """It reads the parts back from their files."""

    whole: WholeModel
    folder: Path
    parts: list[PartEntry]
    tolerances: Tolerances

    def verify(self, expected: _Tensors) -> Verification:
        """`expected` has the parts' outputs, from the whole unoptimised. Raises MismatchError."""
        graph, files = self.whole.graph, [self.folder / part.file for part in self.parts]
        check_wiring(graph, self.parts)
        for file in files:
            check_validity(graph, file, rank_varies=any(t.rank_varies for t in expected.values()))
        crossing = dict.fromkeys(n for part in self.parts for n in part.inputs if n in expected)
        halves = [name for name in crossing if "(float16)" in expected[name].type]
        exact = self._compare(expected, optimised=False, rtol=_REDUCED_RTOL if halves else None)
        notes = _about_nan(exact)
        for file in files:
            check_content(graph, file)

        quantized = is_quantized(graph.model.graph)
        # Putting out a boundary breaks the whole's fusions too, so outputs come from a plain run.
        fused = self.whole.observe([*expected], optimised=True) | self.whole.observe(optimised=True)
        rtol = max(self.tolerances.rtol, _REDUCED_RTOL if halves or quantized else 0)
        off, on = _summed(exact), _summed(self._compare(fused, optimised=True, rtol=rtol))
        if off.identical and on.largest:
            notes.append(_broken_fusion(graph, files))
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
        return Verification(status, self.whole.origin, self.tolerances.atol, off, on, notes)

    def _compare(self, expected: _Tensors, optimised: bool, rtol: float | None) -> _Gaps:
        """Runs the chain, one part in memory at a time. With no `rtol`, every bit must match."""
        known, gaps = [dict(sample) for sample in self.whole.samples], _Gaps()
        for part in self.parts:
            actual = self._run(part, [], known, optimised)
            gaps |= (found := self._gaps(part.outputs, expected, actual))
            if faults := _faults(found, rtol):
                inside = _faults(self._gaps_inside(part, known), None) if rtol is None else []
                raise MismatchError(_mismatch(*(inside or faults)[0], part.file, optimised))
            for number, values in enumerate(known):
                values |= {name: actual[name].values[number] for name in part.outputs}
        return gaps

    def _gaps_inside(self, part: PartEntry, known: list[Values]) -> _Gaps:
        nodes = read_onnx(self.folder / part.file).graph.node
        names = [name for node in nodes for name in node.output if name in self.whole.graph.makers]
        actual = self._run(part, names, known, optimised=False)
        return self._gaps(names, self.whole.observe(names), actual)

    def _run(
        self, part: PartEntry, names: list[str], known: list[Values], optimised: bool
    ) -> _Tensors:
        model = read_onnx(file := self.folder / part.file)
        if missing := set(part.outputs) - {output.name for output in model.graph.output}:
            raise MismatchError(f"{part.file} does not put out {some_of(sorted(missing))}.")
        samples = [{n: values[n] for n in part.inputs if n in values} for values in known]
        try:
            return observe(model, file, names, samples, optimised)
        except PareflowError as error:
            raise MismatchError(str(error)) from error

    def _gaps(self, names: list[str], expected: _Tensors, actual: _Tensors) -> _Gaps:
        atol = self.tolerances.atol
        return {n: difference(expected[n].values, actual[n].values, atol) for n in names}


def _faults(gaps: _Gaps, rtol: float | None) -> list[tuple[str, Difference]]:
    if rtol is None:
        return [(name, gap) for name, gap in gaps.items() if not gap.identical]
    return [(name, gap) for name, gap in gaps.items() if gap.relative > rtol]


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


def _about_nan(gaps: _Gaps) -> list[str]:
    with_nan = [name for name, gap in gaps.items() if gap.nans]
    if blank := [name for name in with_nan if gaps[name].nans == gaps[name].values]:
        raise MismatchError(
            f"{some_of(blank)} is NaN throughout, in the whole model too, so these inputs prove "
            "nothing. Give others with --inputs."
        )
    note = f"{some_of(with_nan)} holds NaN, in the same places as in the whole model."
    return [note] if with_nan else []


def _summed(gaps: _Gaps) -> Comparison:
    total, worst = combined(gaps.values()), max(gaps, key=lambda name: gaps[name].largest)
    where = worst if total.largest else None
    return Comparison(total.identical, total.largest, where, total.above_atol, total.values)


def _broken_fusion(whole: Graph, parts: list[Path]) -> str:
    """Explains a difference that appears only with the optimiser on, from what each side runs."""
    fused = _operators(whole.model, whole.file)
    apart = sum((_operators(read_onnx(file), file) for file in parts), Counter[str]())
    if fused == apart:
        return "With the optimiser on, the same operators run, with other kernels or layouts."
    sides = {"the parts run": apart - fused, "the whole runs": fused - apart}
    listed = [f"only {side} {some_of(sorted(extra), 5)}" for side, extra in sides.items() if extra]
    return (
        "With the optimiser on, a cut breaks a fusion, which changes the rounding: "
        f"{'; '.join(listed)}."
    )


def _operators(model: ModelProto, file: Path) -> Counter[str]:
    with saving_optimised(options := session_options()) as optimised:
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, "weights")  # there may be over 2 GB
        Session(file, options, instrumented(model))
        return Counter(node.op_type for node in read_onnx(optimised).graph.node)
