"""Giving photographs to a model in the layout, type and batch size that it declares."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import onnx
import onnxruntime

from pareflow.arrays import Array
from pareflow.errors import PareflowError, some_of
from pareflow.graph.nodes import dimensions_of, true_inputs
from pareflow.graph.sessions import run_session


@dataclass(frozen=True)
class Feed:
    name: str
    dimensions: list[int | None]  # None where free
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, model: onnx.ModelProto) -> Self:
        if len(inputs := true_inputs(model.graph)) != 1:
            names = some_of([value.name for value in inputs])
            raise PareflowError(f"The model takes {names}. It must take one input: photographs.")
        declared = inputs[0].type.tensor_type
        dimensions = dimensions_of(inputs[0])
        if len(dimensions) not in (0, 4) or not declared.elem_type:
            raise PareflowError(
                f"Input '{inputs[0].name}' has {len(dimensions)} dimensions. A batch of "
                "photographs has 4."
            )
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type)
        return cls(inputs[0].name, dimensions or [None] * 4, dtype)

    @property
    def batch(self) -> int:
        return self.dimensions[0] or 1

    @property
    def channels_last(self) -> bool:
        return self.dimensions[3] in (1, 3) and self.dimensions[1] not in (1, 3)

    @property
    def grey(self) -> bool:
        return self.dimensions[3 if self.channels_last else 1] == 1

    @property
    def size(self) -> list[int | None]:
        """Height and width."""
        return self.dimensions[1:3] if self.channels_last else self.dimensions[2:]

    def run(
        self,
        session: onnxruntime.InferenceSession,
        images: Iterable[Array],
        *,
        trimmed: bool = False,
    ) -> Iterator[list[Any]]:
        """The outputs for each batch, which may be trimmed of its repeats."""
        for filled, count in self.batches(images):
            what = f"the model on a batch of shape {list(filled.shape)}"
            outputs = run_session(session, {self.name: filled}, what)
            kept = count if trimmed else self.batch
            yield [x[:kept] if getattr(x, "shape", ())[:1] == (self.batch,) else x for x in outputs]

    def batches(self, images: Iterable[Array]) -> Iterator[tuple[Array, int]]:
        """Each with its number of photographs: a short one is filled with repeats."""
        images = iter(images)
        while batch := [self.arranged(image) for image in islice(images, self.batch)]:
            yield np.stack([batch[index % len(batch)] for index in range(self.batch)]), len(batch)

    def arranged(self, image: Array) -> Array:
        """From channels × height × width, unless it fits as it is."""
        if self.dtype.kind in "iu":
            if image.dtype.kind == "f" and np.abs(image - image.round()).max() > 0.01:
                raise PareflowError(
                    f"Input '{self.name}' takes whole numbers. For 0 to 255, give the "
                    "preprocessing `mean: [0], std: [0.003921569]`."
                )
            image = image.round()
        for arranged in (image, np.moveaxis(image, 0, -1)):
            if all(
                d in (None, n) for d, n in zip(self.dimensions[1:], arranged.shape, strict=True)
            ):
                return arranged.astype(self.dtype)
        raise PareflowError(
            f"Input '{self.name}' has the shape {[d or 'free' for d in self.dimensions]}, and the "
            f"preprocessing gives {list(image.shape)}. Set its `crop` and `channels`."
        )
