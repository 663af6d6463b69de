"""The two factors that best stand in for a layer's weights.

"Best" is measured on the data: an error `E` in the weights costs `trace(G E A Eᵀ)`, where `A` is
the covariance of the layer's patches and `G` says how much each output matters to the prediction.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pareflow.models.factored import Form
from pareflow.prune.covariances import kronecker_factors, root
from pareflow.prune.products import times_transposed

_CONJUGATE_STEPS = 3
_LEAST_SHARE = 1e-6  # of the average importance, which even a useless direction is given


class Factors(NamedTuple):
    first: Tensor  # rank × patch of the first factor
    second: Tensor  # outputs × taps × rank


class LowRank:
    """Both forms are one problem: the second factor sums the first one's output over some taps.

    For `spatial` the taps are the kernel's columns. For `rank` there is a single tap.
    """

    def __init__(
        self, form: Form, kernel: tuple[int, ...], covariance: Tensor, importance: Tensor
    ) -> None:
        self._rows, self._taps = kernel if form == "spatial" else (1, 1)
        self._importance = importance
        # A as taps × part × taps × part, where a part is what the first factor sees.
        self._covariance = self._by_tap(self._by_tap(covariance).movedim(0, -1)).contiguous()
        flat = self._covariance.view_as(covariance)
        self._overlap, self._part = kronecker_factors(flat, self._taps)

    def spectrum(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Filters for the first factor, best first, and the error that each one removes.

        Exact for one tap. For more, it takes `A` as the same at every tap up to a correlation.
        """
        mixed = torch.einsum(
            "op,ts,otc->psc",
            root(self._importance),
            root(self._overlap),
            self._by_tap(weight),
        ).flatten(0, 1)
        if len(mixed) <= len(self._part):
            errors, directions = torch.linalg.eigh(mixed @ self._part @ mixed.T)
            filters = directions.T @ mixed
        else:  # the same, from the smaller side
            lower = root(self._part)
            errors, directions = torch.linalg.eigh((mixed @ lower).T @ (mixed @ lower))
            filters = torch.linalg.solve_triangular(lower, directions.T, upper=False, left=False)
        return filters.flip(0), errors.flip(0).clamp(min=0)

    def fit(self, weight: Tensor, rank: int, start: Factors | None = None) -> Factors:
        """Exact for one tap. For more, each call improves each factor of `start` once."""
        if start is None or self._taps == 1:
            start = self.complete(self.spectrum(weight)[0][:rank], weight)
        if self._taps > 1:
            start = self.complete(self._improve_first(start, weight), weight)
        return self._balanced(start)

    def complete(self, first: Tensor, weight: Tensor) -> Factors:
        """The exact best second factor for this first one."""
        # Only the filters' span matters, so take the basis whose outputs are uncorrelated.
        first = torch.linalg.qr(first.T).Q.T
        first = torch.linalg.solve_triangular(
            root(first @ self._part @ first.T), first, upper=False
        )
        projected = times_transposed(self._covariance.view(1, -1, first.shape[1]), first[None])
        projected = projected.view(self._taps, first.shape[1], -1)  # taps × part × (taps · rank)
        gram = (first @ projected).flatten(0, 1)
        cross = self._by_tap(weight).flatten(1) @ projected.flatten(0, 1)
        second = torch.cholesky_solve(cross.T, root(gram)).T
        return Factors(first, second.unflatten(1, (self._taps, -1)))

    def product(self, factors: Factors) -> Tensor:
        """The weights that the factors amount to."""
        by_tap = factors.second @ factors.first
        return by_tap.view(len(by_tap), self._taps, self._rows, -1).transpose(1, 2).flatten(1)

    def _balanced(self, whitened: Factors) -> Factors:
        """The same product, in the basis that loses least when int8 rounds what lies between.

        There, each direction varies as much as it matters (Mullis and Roberts, 1976), and a
        rotation spreads them over the channels, which share one range.
        """
        first, second = whitened
        squares, directions = torch.linalg.eigh(self._weighted(second).T @ second.flatten(0, 1))
        scales = ((squares / (squares.mean() + 1e-30)).clamp(min=_LEAST_SHARE) ** 0.25).flip(0)
        fourier = torch.fft.fft(torch.eye(len(first)), norm="ortho")
        directions, hartley = directions.flip(1), fourier.real - fourier.imag
        return Factors(
            hartley @ (directions * scales).T @ first, second @ (directions / scales) @ hartley.T
        )

    def _improve_first(self, factors: Factors, weight: Tensor) -> Tensor:
        """Its normal equations are too large to write down, so: conjugate gradients."""
        second, covariance = factors.second, self._covariance.flatten(0, 1).flatten(1)[None]
        weighted = self._weighted(second)
        left, right = root(weighted.T @ second.flatten(0, 1)), root(self._part)

        def pull(change: Tensor) -> Tensor:
            moved = times_transposed(covariance, change.flatten(1)[None])[0].T  # it is symmetric
            return weighted.T @ moved.reshape(len(weighted), -1)

        def precondition(residual: Tensor) -> Tensor:
            return torch.cholesky_solve(torch.cholesky_solve(residual, left).T, right).T

        first = factors.first
        residual = pull(self._by_tap(weight) - second @ first)
        direction, previous = torch.zeros_like(first), 1.0
        for _ in range(_CONJUGATE_STEPS):
            step = precondition(residual)
            size = float((residual * step).sum())
            direction = step + size / previous * direction
            pulled = pull(second @ direction)
            if not (curvature := float((direction * pulled).sum())) > 0 or not size > 0:
                break  # already exact
            first = first + size / curvature * direction
            residual = residual - size / curvature * pulled
            previous = size
        return first

    def _weighted(self, second: Tensor) -> Tensor:
        """By the importance of its outputs, as (outputs · taps) × rank."""
        return (self._importance @ second.flatten(1)).view_as(second).flatten(0, 1)

    def _by_tap(self, patches: Tensor) -> Tensor:
        """Split the last axis, a patch, into taps × part."""
        by_row = torch.unflatten(patches, -1, (self._rows, self._taps, -1))
        return by_row.transpose(-3, -2).flatten(-2)
