"""Inputs to run a model on: the user's, or made up."""

import zipfile
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TypeProto, helper

from pareflow.errors import PareflowError, did_you_mean, first_line, some_of
from pareflow.partition.graph import Graph
from pareflow.partition.session import Session, Values, exposing, options_for

PHOTOGRAPHS = 4
_FREE_SIZES = 8, 64, 224, 4, 3, 1  # to try in turn, for the free dimensions after the first


class Samples:
    """Without `given` values, they are made up when first needed: a bad plan fails before that."""

    def __init__(
        self, graph: Graph, given: list[Values] | None = None, origin: str = "seeded random data"
    ) -> None:
        self._graph, self._given, self.origin = graph, given, origin

    @cached_property
    def values(self) -> list[Values]:
        return self._given or _made_up_samples(self._graph)


def from_photographs(batches: Iterable[Any], graph: Graph) -> Samples:
    given = [{graph.required_inputs[0]: batch} for batch in islice(batches, PHOTOGRAPHS)]
    return Samples(graph, given, f"{len(given)} photograph(s)")


def read_samples(file: Path, graph: Graph) -> Samples:
    try:
        archive = np.load(file, allow_pickle=False)
        if not isinstance(archive, np.lib.npyio.NpzFile):
            raise ValueError("it has one array, with no name")
        with archive:
            sample = dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise PareflowError(
            f"{file} is not a set of arrays from np.savez(file, NAME=array): {first_line(error)}."
        ) from None
    for name, values in sample.items():
        if name not in graph.declared_inputs:
            hint = did_you_mean(name, graph.required_inputs)
            raise PareflowError(
                f"{file} has '{name}', and the model takes {some_of(graph.required_inputs)}.{hint}"
            )
        sample[name] = _converted(values, graph.declared_inputs[name].type, f"'{name}' in {file}")
    declared = {name: graph.declared_inputs[name].type for name in graph.required_inputs}
    if missing := [
        n for n, kind in declared.items() if n not in sample and not kind.HasField("optional_type")
    ]:
        raise PareflowError(f"{file} lacks the input {some_of(missing)}.")
    return Samples(graph, [sample], file.name)


def _made_up_samples(graph: Graph) -> list[Values]:
    """Seeded. A second one is all positive and false, for logarithms and for the other branches."""
    session = Session(graph.file, options_for(optimised=False), exposing(graph.model, []))
    failures = []

    def tried(second: bool, sizes: tuple[int, int]) -> list[Values]:
        random, inputs = np.random.default_rng(int(second)), graph.declared_inputs
        sample = {n: _made_up(inputs[n].type, sizes, second, random) for n in graph.required_inputs}
        try:
            session.run(sample)
        except PareflowError as error:
            failures.append(error)
            return []
        return [sample]

    for size in _FREE_SIZES:
        if samples := tried(False, (1, size)) + (tried(True, (2, size)) or tried(True, (1, size))):
            return samples
    raise PareflowError(f"{failures[0]} Those inputs were made up: give real ones with --inputs.")


def _converted(values: Any, declared: TypeProto, what: str) -> Any:
    """NumPy saves float64 and int64 unless told otherwise."""
    if not declared.tensor_type.elem_type:
        return list(values) if declared.HasField("sequence_type") else values
    dtype = helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type)
    if (values.dtype.kind in "US") != (dtype.kind == "O"):
        raise PareflowError(f"{what} is {values.dtype}, and the model takes {dtype}.")
    converted = values.astype(str if dtype.kind == "O" else dtype).astype(dtype)
    if dtype.kind in "iub" and not np.array_equal(converted, values):
        raise PareflowError(f"{what} does not fit {dtype}, which the model takes.")
    return converted


def _made_up(
    declared: TypeProto, sizes: tuple[int, int], second: bool, random: np.random.Generator
) -> Any:
    if declared.HasField("optional_type"):
        return _made_up(declared.optional_type.elem_type, sizes, second, random)
    if declared.HasField("sequence_type"):
        return [_made_up(declared.sequence_type.elem_type, sizes, second, random) for _ in range(2)]
    if not declared.tensor_type.elem_type:
        raise PareflowError("pareflow cannot make up a map or a sparse tensor as an input.")
    shape = [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else sizes[min(axis, 1)]
        for axis, d in enumerate(declared.tensor_type.shape.dim)
    ]
    if not declared.tensor_type.HasField("shape"):
        shape = list(sizes)
    dtype = helper.tensor_dtype_to_np_dtype(declared.tensor_type.elem_type)
    if dtype.kind == "O":
        return np.asarray(random.integers(10, size=shape)).astype(str).astype(object)
    if dtype.kind == "b":
        return np.asarray(
            random.integers(2, size=shape) if np.prod(shape) > 1 else np.full(shape, not second),
            bool,
        )
    if dtype.kind in "iu":  # often indices, masks or lengths, unless they are bytes
        high = 128 if dtype.itemsize == 1 else 2
        return np.asarray(random.integers(second, high, size=shape), dtype)
    return np.asarray(
        random.uniform(0.1, 1, shape) if second else random.normal(size=shape)
    ).astype(dtype)
