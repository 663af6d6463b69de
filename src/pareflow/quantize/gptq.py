"""How later weights of a filter can make up for the rounding of earlier ones.

A layer's inputs move together, so an error on one can be cancelled on the next. This is the
sequential rounding of GPTQ (Frantar et al., 2022).
"""

from collections.abc import Iterable, Sequence

import numpy as np
from onnx import ModelProto

from pareflow.arrays import Array
from pareflow.graph.nodes import attribute
from pareflow.graph.observing import observe
from pareflow.quantize.layers import WeightedNode

_MAX_DEPTH = 1200  # of a filter; a longer one would need more photographs and memory than it repays
_PATCHES = 128  # per photograph and layer
_DAMPING = 0.01


def measure_feedback(
    model: ModelProto, layers: Sequence[WeightedNode], images: Iterable[Array], threads: int
) -> dict[str, Array]:
    """By layer, groups × depth × depth: how much of row i's error column j takes on, for i < j."""
    if not (layers := [layer for layer in layers if layer.depth <= _MAX_DEPTH]):
        return {}
    names = list(dict.fromkeys(layer.input for layer in layers))

    def pick(outputs: list[Array], random: np.random.Generator) -> list[Array]:
        tensors = dict(zip(names, outputs, strict=True))
        return [_patches(layer, tensors[layer.input], random) for layer in layers]

    moments = [_Moments() for _ in layers]
    for run in observe(model, names, images, threads, pick):
        for moment, patches in zip(moments, run, strict=True):
            moment.add(patches)
    return {layer.name: moments.pop(0).feedback(layer.has_bias) for layer in layers}


class _Moments:
    def __init__(self) -> None:
        self._count, self._waiting = 0, list[Array]()

    def add(self, patches: Array) -> None:
        """A few patches would cost a whole pass over the products, so they wait for more."""
        self._waiting.append(patches)
        if 2 * len(self._waiting) * patches.shape[1] >= patches.shape[2]:
            self._take_in()

    def _take_in(self) -> None:
        patches, self._waiting = np.concatenate(self._waiting, axis=1), []
        if not self._count:
            self._origin = patches.mean(axis=1, keepdims=True)  # keeps float32 sums accurate
            self._sums = np.zeros_like(self._origin)
            self._products = np.zeros((len(patches), *patches.shape[2:] * 2), np.float32)
        patches -= self._origin
        self._count += patches.shape[1]
        self._sums += np.ones((1, patches.shape[1]), np.float32) @ patches  # far faster than sum
        self._products += patches.mT @ patches

    def feedback(self, centred: bool) -> Array:
        """`centred` where a bias will take the mean error."""
        if self._waiting:
            self._take_in()
        offset = self._sums.astype(np.float64) / self._count
        covariance = self._products / self._count - offset.mT @ offset
        if not centred:
            covariance += (self._origin + offset).mT @ (self._origin + offset)
        depth = covariance.shape[1]
        variances = covariance.diagonal(axis1=1, axis2=2).clip(0)
        # Trust the correlations less where there were few patches to measure them on.
        damping = (_DAMPING + depth / self._count) * variances
        damping += 1e-4 * variances.mean(axis=1, keepdims=True) + 1e-30
        factor = np.linalg.cholesky((covariance + damping[:, None] * np.eye(depth))[:, ::-1, ::-1])
        upper = factor[:, ::-1, ::-1]
        return np.asarray(upper / upper.diagonal(axis1=1, axis2=2)[:, None], np.float32)


def _patches(layer: WeightedNode, values: Array, random: np.random.Generator) -> Array:
    """Groups × patches × depth, from random places, in the order of `WeightedNode.rows`."""
    if layer.node.op_type != "Conv":
        rows = values.reshape(-1, layer.depth)
        return rows[None, random.permutation(len(rows))[: _PATCHES * len(values)]]
    sizes = values.shape[2:]
    count = len(values) * min(_PATCHES, int(np.prod(sizes)))
    picks = np.unravel_index(
        random.choice(values[:, 0].size, count, replace=False), values[:, 0].shape
    )
    dilations = attribute(layer.node, "dilations", [1] * len(sizes))
    taps = np.indices(layer.kernel).reshape(len(sizes), 1, -1)
    places = [
        centre[:, None] + (tap - (length - 1) // 2) * dilation
        for centre, tap, length, dilation in zip(
            picks[1:], taps, layer.kernel, dilations, strict=True
        )
    ]
    flat = np.ravel_multi_index((picks[0][:, None], *places), values[:, 0].shape, mode="clip")
    patches = np.moveaxis(values, 1, 0).reshape(values.shape[1], -1).take(flat, axis=1)
    inside = [(place >= 0) & (place < size) for place, size in zip(places, sizes, strict=True)]
    patches *= np.all(inside, axis=0)  # the padding
    grouped = np.moveaxis(patches.reshape(layer.groups, -1, *flat.shape), 1, -1)
    return np.ascontiguousarray(grouped).reshape(layer.groups, count, layer.depth)
