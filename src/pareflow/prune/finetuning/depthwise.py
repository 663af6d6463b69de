"""A depthwise convolution whose gradients stay on oneDNN's fast kernels.

It has none for the weights of a kernel over 3×3, nor for a strided one's input in bfloat16. Its
fallbacks take 10 to 80 times as long as the forward pass.
"""

from typing import Any

import torch
from torch import Tensor

from pareflow.prune.tracing import aten


class Depthwise(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.bfloat16)  # type: ignore[untyped-decorator]
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, stride: list[int], padding: list[int]
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.geometry = stride, padding
        return torch.conv2d(x, weight, bias, stride, padding, 1, len(weight))

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (stride, padding) = ctx.saved_tensors, ctx.geometry
        gradient = gradient.contiguous(memory_format=torch.channels_last)

        def backward(*tensors: Tensor, wanted: list[bool]) -> tuple[Tensor, ...]:
            geometry = stride, padding, [1, 1], False, [0], len(weight)
            return tuple(aten.convolution_backward(*tensors, [len(weight)], *geometry, wanted))

        tensors = gradient, x, weight
        if max(stride) > 1:  # of the input, only the layout is read
            tensors = gradient.float(), torch.empty_like(x, dtype=torch.float32), weight.float()
        of_input = backward(*tensors, wanted=[True, False, False])[0]
        if max(weight.shape[2:]) <= 3:
            _, of_weight, of_bias = backward(gradient, x, weight, wanted=[False, True, True])
        else:
            each = _correlations(x, gradient, stride, padding)
            of_weight = each[..., : weight.shape[2], : weight.shape[3]].sum(0)[:, None]
            of_bias = gradient.sum((0, 2, 3))
        return of_input, of_weight, of_bias, None, None


def _correlations(x: Tensor, gradient: Tensor, stride: list[int], padding: list[int]) -> Tensor:
    """A forward convolution of each channel of each photograph, with its gradient as the kernel."""
    planes = x.permute(2, 3, 0, 1).flatten(2).contiguous()[None].permute(0, 3, 1, 2)
    kernels = gradient.flatten(0, 1)[:, None]
    each = torch.conv2d(planes, kernels, None, 1, padding, stride, len(kernels))
    return torch.unflatten(each[0], 0, x.shape[:2])
