"""The 1×1, depthwise and 1×1 convolutions that best stand in for one: its CP decomposition.

The error is that of `low_rank`. For the same MACs, this form leaves about half as much of it as
two factors do, but it has no closed form.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pareflow.prune.covariances import kronecker_factors, root
from pareflow.prune.products import times_transposed

_SWEEPS, _SWEEPS_FROM_A_START = 30, 10
_OVERSHOOT = 1.9  # which takes a third of the sweeps; 2 would diverge
# Without it, terms grow large and cancel each other, which int8 could not follow.
_RIDGE = 5e-4


class Terms(NamedTuple):
    first: Tensor  # rank × inputs
    depthwise: Tensor  # rank × taps
    second: Tensor  # outputs × rank


class Polyadic:
    def __init__(self, kernel: tuple[int, ...], covariance: Tensor, importance: Tensor) -> None:
        self._covariance, self._outputs = covariance, root(importance)
        self._taps, self._inputs = map(root, kronecker_factors(covariance, math.prod(kernel)))

    def fit(self, weight: Tensor, rank: int, start: Terms | None = None) -> Terms:
        """Whitened along each axis, it is plain least squares. The last factor is then exact."""
        by_tap = (self._outputs.T @ weight).view(len(weight), len(self._taps), -1)
        whitened = self._taps.T @ by_tap @ self._inputs
        if start:
            first, depthwise = start.first @ self._inputs, start.depthwise @ self._taps
        else:
            random = torch.Generator().manual_seed(0)
            noise = torch.randn(rank, sum(by_tap.shape[1:]), generator=random, device="cpu")
            depthwise, first = noise.to(weight.device).tensor_split([len(self._taps)], 1)
        sweeps = _SWEEPS_FROM_A_START if start else _SWEEPS
        first, depthwise = _alternate(
            whitened / (whitened.norm() + 1e-30), first, depthwise, sweeps
        )
        first, depthwise = (
            torch.linalg.solve_triangular(lower, factor, upper=False, left=False)
            for lower, factor in ((self._inputs, first), (self._taps, depthwise))
        )
        filters = _filters(first, depthwise)
        projected = _inner(filters, self._covariance)
        second = _solve(_inner(projected, filters), _inner(projected, weight))
        return Terms(first, depthwise, second.T)

    def product(self, terms: Terms) -> Tensor:
        """The weights that the terms amount to."""
        return _inner(terms.second, _filters(terms.first, terms.depthwise).T)


def _alternate(target: Tensor, first: Tensor, taps: Tensor, sweeps: int) -> tuple[Tensor, Tensor]:
    """Alternating least squares on outputs × taps × inputs. Every row has a length of one."""
    by_input, by_output = (target.permute(1, *axes).flatten(0, 1) for axes in ((0, 2), (2, 0)))
    first, taps, second = normalize(first), normalize(taps), torch.zeros(len(first), len(target))

    def improved(factor: Tensor, gram: Tensor, pull: Tensor, step: float) -> Tensor:
        return normalize(factor.lerp(normalize(_solve(gram, pull)), step))

    for step in (1, *[_OVERSHOOT] * (sweeps - 1)):
        firsts, seen = _inner(first, first), _inner(first, by_input).view(*taps.shape, -1)
        second = improved(
            second, firsts * _inner(taps, taps), (seen * taps[..., None]).sum(1), step
        )
        seconds, seen = _inner(second, second), _inner(second, by_output).view(*taps.shape, -1)
        taps = improved(taps, seconds * firsts, (seen * first[:, None]).sum(2), step)
        first = improved(first, seconds * _inner(taps, taps), (seen * taps[..., None]).sum(1), step)
    return first, taps


def _filters(first: Tensor, depthwise: Tensor) -> Tensor:
    """What the first two factors amount to, as rank × patch."""
    return (depthwise[:, :, None] * first[:, None]).flatten(1)


def _inner(left: Tensor, right: Tensor) -> Tensor:
    return times_transposed(left[None], right[None])[0]


def _solve(gram: Tensor, pull: Tensor) -> Tensor:
    gram.diagonal().add_(_RIDGE * gram.diag().mean() + 1e-30)
    return torch.cholesky_solve(pull, torch.linalg.cholesky(gram))
