"""The whole model on sample inputs, the user's or made up, which the parts have to equal."""

import zipfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TypeProto, helper

from pareflow.errors import PareflowError, did_you_mean, first_line, some_of
from pareflow.graph.sessions import session_options
from pareflow.images.dataset import Dataset
from pareflow.partition.graph import Graph
from pareflow.partition.session import Observed, Session, Values, instrumented, observe

Data = Dataset | Path | None  # photographs, an .npz file of inputs, or nothing

PHOTOGRAPHS = 4
_FREE_SIZES = 8, 64, 224, 4, 3, 1  # to try in turn, for the free dimensions after the first


class WholeModel:
    """With no `data`, samples are made up when first needed: a bad plan fails before that."""

    def __init__(self, file: Path, data: Data = None) -> None:
        self.graph, self.origin = Graph(file), "seeded random data"
        if isinstance(data, Path):
            self.samples, self.origin = [_read_sample(data, self.graph)], data.name
        elif data is not None:
            batches = data.at_most(PHOTOGRAPHS).batches(1)
            self.samples = [{self.graph.required_inputs[0]: batch} for batch in batches]
            self.origin = f"{len(self.samples)} photograph(s)"

    @cached_property
    def samples(self) -> list[Values]:
        return _made_up_samples(self.graph)

    def observe(self, names: Sequence[str] = (), *, optimised: bool = False) -> dict[str, Observed]:
        """Its outputs, and these other tensors."""
        return observe(self.graph.model, self.graph.file, names, self.samples, optimised)


def _read_sample(file: Path, graph: Graph) -> Values:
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
    absent = [graph.declared_inputs[name] for name in graph.required_inputs if name not in sample]
    if missing := [value.name for value in absent if not value.type.HasField("optional_type")]:
        raise PareflowError(f"{file} lacks the input {some_of(missing)}.")
    return sample


def _made_up_samples(graph: Graph) -> list[Values]:
    """Seeded. A second one is all positive and false, for logarithms and for the other branches."""
    session = Session(graph.file, session_options(optimised=False), instrumented(graph.model))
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
        values: Any = np.asarray(random.integers(10, size=shape), str)
    elif dtype.kind == "b":
        values = (
            random.integers(2, size=shape) if np.prod(shape) > 1 else np.full(shape, not second)
        )
    elif dtype.kind in "iu":  # often indices, masks or lengths, unless they are bytes
        values = random.integers(second, 128 if dtype.itemsize == 1 else 2, size=shape)
    else:
        values = random.uniform(0.1, 1, shape) if second else random.normal(size=shape)
    return np.asarray(values).astype(dtype)
