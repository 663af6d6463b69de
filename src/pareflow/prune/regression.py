"""Fitting one layer's weights to the outputs that it should have. Every step is a linear solve."""

import math
from typing import Any, NamedTuple, Protocol, Self

import torch
from torch import Tensor

from pareflow.models.factored import Form
from pareflow.prune.layer import Layer
from pareflow.prune.low_rank import LowRank
from pareflow.prune.polyadic import Polyadic
from pareflow.prune.products import add_gram, times_transposed, transposed_times

_RIDGES = (30.0, 3.0, 0.3, 0.03, 0.003)
_MOST_RIDGE_FOR_FACTORS = 1e-2
_ROUNDS = 3
_OVERSHOOT = 1.6  # a ReLU hides about half of the outputs, so a plain step falls short
# An error that is the same all over a photograph survives pooling, while others average out.
_COHERENT_WEIGHT = 3

Weights = tuple[Tensor, ...]  # of each factor, in running order


class Observations(NamedTuple):
    """Each tensor is groups × rows × columns. A photograph's rows are together."""

    patches: Tensor
    targets: Tensor
    bounds: tuple[Tensor, Tensor] | None  # between which a ReLU gives what it gives the target
    per_photograph: int

    @classmethod
    def of(cls, patches: Tensor, targets: Tensor, floors: Tensor | None, each: int) -> Self:
        """A ReLU flattens all that is below `floors`."""
        if floors is None:
            return cls(patches, targets, None, each)
        lowest = targets.masked_fill(targets <= floors, -math.inf)
        return cls(patches, targets, (lowest, floors.clamp_(min=targets)), each)

    def weighted(self, residual: Tensor) -> Tensor:
        by_photograph = torch.unflatten(residual, 1, (-1, self.per_photograph))
        coherent = by_photograph.mean(2, keepdim=True)
        return by_photograph.add(coherent, alpha=_COHERENT_WEIGHT).flatten(1, 2)

    def residual(self, predicted: Tensor, rectified: bool) -> Tensor:
        """Where the ReLU hides the target, any prediction that it also hides is right."""
        if self.bounds is None or not rectified:
            return self.targets - predicted
        return predicted.clamp(*self.bounds).sub_(predicted)


class Decomposition(Protocol):
    def fit(self, weight: Tensor, rank: int, start: Any) -> Weights: ...
    def product(self, factors: Any, /) -> Tensor: ...


class Factoring(NamedTuple):
    form: Form
    rank: int
    importance: Tensor

    def decomposition(self, kernel: tuple[int, ...], covariance: Tensor) -> Decomposition:
        if self.form == "cp":
            return Polyadic(kernel, covariance, self.importance)
        return LowRank(self.form, kernel, covariance, self.importance)


class Fit(NamedTuple):
    weight: Tensor  # groups × outputs × patch
    mean: Tensor  # of the output
    factors: Weights | None = None

    def predict(self, rows: Observations) -> Tensor:
        return times_transposed(rows.patches, self.weight).add_(self.mean)

    def loss(self, rows: Observations, rectified: bool) -> float:
        residual = rows.residual(self.predict(rows), rectified)
        return float((residual * rows.weighted(residual)).mean())


def add_covariance(total: Tensor, patches: Tensor, per_photograph: int) -> None:
    """Of centred patches, with extra weight on each photograph's mean."""
    means = patches.unflatten(1, (-1, per_photograph)).sum(2) / per_photograph
    add_gram(total, patches, 1 / patches.shape[1])
    add_gram(total, means, _COHERENT_WEIGHT / means.shape[1])


class Regression:
    """Ridge regression towards the weights that the layer has. It centres the patches in place.

    The held-out rows choose the ridge, and say when further rounds stop helping.
    """

    def __init__(self, layer: Layer, fitted: Observations, held: Observations) -> None:
        self._layer, self._fitted, self._held = layer, fitted, held
        self._prior = prior = layer.folded()[0]
        self._has_offset = layer.bias is not None or layer.norm is not None
        # Unlike `mean`, this makes no float32 copy of bfloat16.
        origin = fitted.patches.sum(1, keepdim=True) * (self._has_offset / fitted.patches.shape[1])
        for rows in (fitted, held):
            rows.patches.sub_(origin)
        self._origin = origin.float()
        self._covariance = torch.zeros(len(prior), prior.shape[-1], prior.shape[-1])
        add_covariance(self._covariance, fitted.patches, fitted.per_photograph)
        variances = self._covariance.diagonal(dim1=1, dim2=2)
        typical = variances.mean(1, keepdim=True) + 1e-4 * variances.mean() + 1e-12
        self._scale = (variances + typical) / 2

    def refit(self, factoring: Factoring | None) -> Weights | None:
        """Gives the layer its new weights, which with `factoring` are the factors' product."""
        fit = self._solve(factoring)
        variance = (fit.predict(self._held) - fit.mean).square().mean(1)
        self._layer.assign(fit.weight, fit.mean - self._origin @ fit.weight.mT, fit.mean, variance)
        return fit.factors

    def _solve(self, factoring: Factoring | None) -> Fit:
        """Fit, then a few times over, solve for what the ReLU shows of the remaining error."""
        ridge, root, fit = self._linear_fit()
        if factoring:
            covariance = self._regularised(min(ridge, _MOST_RIDGE_FOR_FACTORS))[0]
            decomposition = factoring.decomposition(self._layer.kernel, covariance)

        def constrained(fit: Fit) -> Fit:
            if not factoring:
                return fit
            factors = decomposition.fit(fit.weight[0], factoring.rank, fit.factors)
            return Fit(decomposition.product(factors)[None], fit.mean, factors)

        fit = constrained(fit)
        loss = fit.loss(self._held, rectified=True)
        for _ in range(_ROUNDS if self._fitted.bounds or factoring else 0):
            residual = self._fitted.residual(fit.predict(self._fitted), rectified=True)
            restraint = ridge / 2 * self._scale[..., None] * (fit.weight - self._prior).mT
            step = torch.cholesky_solve(self._pull(residual) - restraint, root).mT
            shift = residual.mean(1, keepdim=True) * self._has_offset
            length = _OVERSHOOT if self._fitted.bounds else 1
            trial = constrained(
                Fit(fit.weight + length * step, fit.mean + length * shift, fit.factors)
            )
            if not (trial_loss := trial.loss(self._held, rectified=True)) < loss:
                break
            fit, loss = trial, trial_loss
        return fit

    def _linear_fit(self) -> tuple[float, Tensor, Fit]:
        """The best ridge, the Cholesky factor with it, and the fit that ignores the ReLU."""
        mean = self._fitted.targets.mean(1, keepdim=True) * self._has_offset
        pull = self._pull(self._fitted.targets - Fit(self._prior, mean).predict(self._fitted))
        best: tuple[float, Tensor, Fit] | None = None
        least = math.inf
        for ridge in _RIDGES:
            root = torch.linalg.cholesky(self._regularised(ridge))
            fit = Fit(self._prior + torch.cholesky_solve(pull, root).mT, mean)
            if not (loss := fit.loss(self._held, rectified=False)) < least and best:
                break
            best, least = (ridge, root, fit), loss
        assert best
        return best

    def _pull(self, residual: Tensor) -> Tensor:
        """The right-hand side of the normal equations."""
        weighted = self._fitted.weighted(residual)
        return transposed_times(weighted, self._fitted.patches).mT / residual.shape[1]

    def _regularised(self, ridge: float) -> Tensor:
        result = self._covariance.clone()
        result.diagonal(dim1=1, dim2=2).add_(ridge * self._scale)
        return result
