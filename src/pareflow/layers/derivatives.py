"""The convolution as autograd sees it."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from pareflow.layers import products as by_operators
from pareflow.layers.fused.coverage import covers
from pareflow.layers.geometry import Geometry


class Partial(torch.autograd.Function):
    """The derivative of `(convolve(images, weight) * output).sum()` by the operand that is None.

    That sum is linear in all three, so the convolution, its gradients and theirs are this one
    function, with the operands in different places.
    """

    @staticmethod
    def forward(ctx: Any, geometry: Geometry, images: Any, weight: Any, output: Any) -> Any:
        ctx.geometry = geometry
        ctx.save_for_backward(images, weight, output)
        products = _products(geometry, weight if images is None else images)
        if output is None:
            return products.convolve(images, weight, geometry)
        if images is None:
            return products.images_gradient(weight, output, geometry)
        return products.weight_gradient(images, output, geometry)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        operands = [gradient if saved is None else saved.conj() for saved in ctx.saved_tensors]
        return None, *gradients(ctx.geometry, operands, ctx.needs_input_grad[1:])


def gradients(
    geometry: Geometry, operands: Sequence[Tensor], needed: Sequence[bool]
) -> list[Tensor | None]:
    """From the images, the weight and the output's gradient, the derivative by each one needed."""
    with torch.autocast(operands[0].device.type, enabled=False):
        return [
            Partial.apply(geometry, *operands[:at], None, *operands[at + 1 :]) if wanted else None
            for at, wanted in enumerate(needed)
        ]


def _products(geometry: Geometry, operand: Tensor) -> ModuleType:
    """Either module has the same three functions."""
    if not covers(geometry, operand.dtype, operand.device):
        return by_operators
    from pareflow.layers.fused import products as by_triton

    return by_triton
