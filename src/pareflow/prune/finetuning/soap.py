"""SOAP (Vyas et al. 2024): Adam, in the eigenbases of each weight's gradient covariances.

A few hundred steps are all that a CPU has time for, and plain Adam wastes most of them on the
ill-conditioned weights that refitting leaves.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from pareflow.models.torch_device import half_precision

_MOMENTUM, _SQUARES, _COVARIANCES = 0.9, 0.97, 0.95  # how much of each survives an update
_WIDEST = 512  # a longer axis keeps its own basis, as rotating it costs more time than it saves
_OBSERVED_STEPS = 3  # which only gather statistics
_COVARIANCE_EVERY = 4
_NEW_BASES_AT = {_OBSERVED_STEPS * 3**n for n in range(16)}

_Bases = list[Tensor | None]  # for each axis


class Soap(torch.optim.Optimizer):
    """The rate is relative to the size of each filter's weights, which refitting leaves uneven."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self, rate: float) -> None:  # type: ignore[override]
        for parameter in self.param_groups[0]["params"]:
            if parameter.grad is not None:
                with half_precision(parameter.device):
                    _update(parameter, self.state[parameter], rate)


def _update(parameter: Tensor, state: dict[str, Any], rate: float) -> None:
    assert parameter.grad is not None
    if "scale" not in state:
        state["scale"] = filter_sizes(parameter)
        for moment in ("exp_avg", "exp_avg_sq"):
            state.setdefault(moment, parameter.new_zeros(parameter.shape))
    state["step"] = torch.tensor(step := int(state.get("step", 0)) + 1)
    shape, scale = _axes(parameter), state["scale"]
    gradient = (parameter.grad * (scale / scale.mean())).reshape(shape)
    mean, squares = state["exp_avg"].view(shape), state["exp_avg_sq"].view(shape)
    bases = [state.get(f"basis{axis}") for axis in range(len(shape))]

    if (moves := step - _OBSERVED_STEPS) > 0:
        rotated = _rotated(gradient, bases)
        mean.lerp_(rotated, 1 - _MOMENTUM)
        squares.mul_(_SQUARES).addcmul_(rotated, rotated, value=1 - _SQUARES)
        back = [basis if basis is None else basis.T for basis in bases]
        change = _rotated(mean / squares.sqrt().add_(1e-12), back).reshape(parameter.shape)
        unbiased = math.sqrt(1 - _SQUARES**moves) / (1 - _MOMENTUM**moves)
        parameter.addcmul_(change, scale, value=-rate * unbiased)

    axes = [axis for axis, size in enumerate(shape) if 1 < size <= _WIDEST and len(shape) > 1]
    if step <= 4 * _OBSERVED_STEPS or step % _COVARIANCE_EVERY == 0:
        for axis in axes:
            rows = gradient.movedim(axis, 0).flatten(1)
            seen = (rows @ rows.T).float()
            state.setdefault(f"covariance{axis}", seen).lerp_(seen, 1 - _COVARIANCES)
    if axes and step in _NEW_BASES_AT:
        turns: _Bases = [None] * len(shape)
        for axis in axes:
            new = state[f"basis{axis}"] = _eigenvectors(state[f"covariance{axis}"])
            turns[axis] = new if (old := bases[axis]) is None else old.T @ new
        # The squares stay: both bases are in order of size, and turning them would smear them.
        mean.copy_(_rotated(mean, turns))


def _axes(parameter: Tensor) -> tuple[int, ...]:
    """Outputs × inputs × taps for a convolution. A vector has nothing to rotate."""
    shape = (*parameter.shape[:2], math.prod(parameter.shape[2:]))
    return tuple(size for size in shape if size > 1) or (1,)


def filter_sizes(parameter: Tensor) -> Tensor:
    if parameter.ndim < 2 or len(parameter) == 1:
        return parameter.square().mean().sqrt().clamp(min=1e-3)
    sizes = parameter.square().mean(tuple(range(1, parameter.ndim)), keepdim=True).sqrt()
    return sizes.clamp(min=sizes.median() / 10 + 1e-6)


def _rotated(tensor: Tensor, bases: _Bases) -> Tensor:
    for basis in bases:  # each turn takes the first axis to the end
        moved = tensor.movedim(0, -1)
        tensor = moved if basis is None else moved @ basis
    return tensor.float()


def _eigenvectors(covariance: Tensor) -> Tensor:
    nudge = 1e-9 * torch.eye(len(covariance), device=covariance.device)
    vectors: Tensor = torch.linalg.eigh(covariance / (covariance.trace() + 1e-30) + nudge)[1]
    return vectors
