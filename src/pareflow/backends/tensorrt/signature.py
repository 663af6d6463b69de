"""What an engine takes, and fitting a batch of any size to it. Only the batch size may vary."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pareflow.backends.tensorrt.cuda.job import Operands
from pareflow.backends.tensorrt.cuda.memory import GpuArray
from pareflow.errors import PareflowError, did_you_mean


class Profile(NamedTuple):
    """A range of batch sizes. Its kernels are chosen for the largest."""

    low: int
    high: int


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    shape: list[int]  # at the first profile's largest batch size
    batched: bool

    def shape_at(self, batch: int) -> tuple[int, ...]:
        return (batch, *self.shape[1:]) if self.batched else tuple(self.shape)


@dataclass(frozen=True)
class Signature:
    inputs: list[Input]
    outputs: list[str]
    profiles: list[Profile]  # ascending, and without gaps
    dynamic: list[str]  # the inputs for which the model leaves a size open

    def arranged(self, given: Any) -> Operands:
        """From one array, a list in the model's order, or a dictionary by name."""
        if isinstance(given, np.ndarray):
            return [given]
        if isinstance(given, Mapping):
            names = [each.name for each in self.inputs]
            for name in given.keys() - names:
                raise PareflowError(f"The engine has no input '{name}'.{did_you_mean(name, names)}")
            given = [given[name] for name in names if name in given]
        arrays = given if isinstance(given, list | tuple) else [given]
        return [GpuArray.of(x) if hasattr(x, "__cuda_array_interface__") else x for x in arrays]

    def batch_of(self, arrays: Operands) -> int:
        """Checks their types and shapes."""
        if len(arrays) != len(self.inputs):
            names = ", ".join(each.name for each in self.inputs)
            raise PareflowError(
                f"The engine takes {len(self.inputs)} array(s) ({names}), and got {len(arrays)}."
            )
        batch = None
        for declared, array in zip(self.inputs, arrays, strict=True):
            is_array = isinstance(array, (np.ndarray, GpuArray))
            if not is_array or array.dtype != declared.dtype:
                raise PareflowError(
                    f"Input '{declared.name}' takes a NumPy or GPU array of {declared.dtype}, not "
                    f"{array.dtype if is_array else type(array).__name__}."
                )
            if declared.batched and batch is None and array.ndim == len(declared.shape):
                batch = len(array)
            if array.shape != declared.shape_at(batch or 1):
                sizes = [batch or "batch", *declared.shape[1:]]
                raise PareflowError(
                    f"Input '{declared.name}' takes the shape "
                    f"[{', '.join(map(str, sizes if declared.batched else declared.shape))}], not "
                    f"{list(array.shape)}."
                )
        return batch or 1

    def profile_for(self, batch: int) -> int | None:
        for index, (low, high) in enumerate(self.profiles):
            if low <= batch <= high:
                return index
        return None

    def in_pieces(
        self, arrays: Operands, batch: int, run: Callable[[Operands, int], list[NDArray[Any]]]
    ) -> list[NDArray[Any]]:
        """Run a batch that no profile holds. A piece that is too short is filled with repeats."""
        smallest, largest, results = self.profiles[0].low, self.profiles[-1].high, []
        for start in range(0, batch, largest):
            count = min(largest, batch - start)
            size = max(count, smallest)
            rows = slice(start, start + count) if size == count else start + np.arange(size) % count
            pairs = zip(self.inputs, arrays, strict=True)
            outputs = run([x[rows] if declared.batched else x for declared, x in pairs], size)
            for name, output in zip(self.outputs, outputs, strict=True):
                if output.shape[:1] != (size,):
                    raise PareflowError(
                        f"The engine was built for batches of {smallest} to {largest}, and one of "
                        f"{batch} cannot be run in pieces: '{name}' has no row per item."
                    )
            results.append([output[:count] for output in outputs])
        return [np.concatenate(pieces) for pieces in zip(*results, strict=True)]


def profiles_for(batch_sizes: Sequence[int]) -> list[Profile]:
    """Each size is the largest of a profile of its own, so each gets kernels chosen for it."""
    sizes = sorted(set(batch_sizes))
    return [Profile(below + 1, size) for below, size in zip([0, *sizes], sizes, strict=False)]
