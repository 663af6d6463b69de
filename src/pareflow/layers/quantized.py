"""`Conv2d` on int8 weights and activations, which still trains."""

from typing import Any

import torch
from torch import Tensor

from pareflow.layers.convolution import Im2ColConv
from pareflow.layers.derivatives import gradients
from pareflow.layers.geometry import Geometry, arithmetic
from pareflow.layers.int8 import choose_kernel, fuses, quantize
from pareflow.layers.products import by_columns, convolve


class QuantizedIm2ColConv(Im2ColConv):
    """Rounds each filter and each image to int8, with a scale of its own, and sums exactly.

    The scales follow the values, so nothing is clipped and nothing needs calibrating. `weight`
    stays in float for the optimiser, and gradients pass straight through the rounding.
    """

    def int8_weight(self) -> tuple[Tensor, Tensor]:
        """The integers that the forward pass uses, and each output channel's scale."""
        return quantize(self.weight.detach())

    def kernel_name(self, images: Tensor) -> str:
        if fuses(self._geometry(images), arithmetic(images), images.device):
            return "int8 implicit GEMM into int32"
        if by_columns(self.weight.shape, self.groups, torch.float32):
            return "int8 values, exact in float32, by columns"
        return choose_kernel(images.device, self.groups, self.weight[0].numel()).name

    def _convolve(self, images: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
        output: Tensor = _StraightThrough.apply(geometry, images, weight)
        return output


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, geometry: Geometry, images: Tensor, weight: Tensor) -> Tensor:
        ctx.geometry, dtype = geometry, images.dtype
        (images, image_scales), (weight, weight_scales) = quantize(images), quantize(weight)
        ctx.save_for_backward(images, image_scales, weight, weight_scales)
        if fuses(geometry, dtype, images.device):
            from pareflow.layers.fused import products

            return products.convolve(images, weight, geometry, (image_scales, weight_scales), dtype)
        kernel = choose_kernel(images.device, geometry.groups, geometry.depth)
        operands = images.to(kernel.operands), weight.to(kernel.operands)
        sums = convolve(*operands, geometry, kernel.multiply, image_scales.dtype)
        return sums.mul_(image_scales * weight_scales.view(1, -1, 1, 1)).to(dtype)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        images, image_scales, weight, weight_scales = ctx.saved_tensors
        rounded = [
            values.to(scales.dtype).mul_(scales).to(gradient.dtype)
            for values, scales in ((images, image_scales), (weight, weight_scales))
        ]
        return None, *gradients(ctx.geometry, [*rounded, gradient], ctx.needs_input_grad[1:])
