"""The Triton kernels against `Conv2d` in float64. As a script, it runs them in the interpreter."""

import warnings
from contextlib import contextmanager
from unittest import mock

import torch
from torch import nn
from torch.testing import assert_close

from pareflow.layers import Im2ColConv, QuantizedIm2ColConv, int8
from pareflow.layers.fused import blocks, coverage

FIRST, LAST = torch.contiguous_format, torch.channels_last
# The images' shape and layout, then the rest of Conv2d's arguments.
SMALL = {
    "stem": ((2, 3, 12, 11), LAST, (16, 7, 2, 3)),
    "pruned": ((5, 13, 9, 8), LAST, (51, 3, 1, 1)),
    "shortcut": ((3, 8, 5, 6), LAST, (6, 1, 2)),
    "lopsided": ((1, 6, 7, 6), FIRST, (1, (2, 4), 1, "same", (3, 1))),
    "dilated": ((2, 1, 11, 13), FIRST, (6, (3, 2), (2, 3), (1, 4), 2)),
    "stride past the image": ((2, 4, 2, 3), FIRST, (4, 3, (3, 4), 2)),
    "wide": ((2, 80, 3, 3), LAST, (144, (1, 2))),
}
LARGE = {
    "many positions": ((20, 64, 28, 28), LAST, (64, 3, 1, 1)),
    "many images": ((130, 128, 7, 7), FIRST, (256, 3, 2, 1)),
}


@contextmanager
def float32_precision(precision):
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def products(layer, images, slopes):
    """The output, and the gradients of the images and of the weight."""
    images = images.detach().requires_grad_()
    output = layer(images)
    return [output.detach(), *torch.autograd.grad(output, [images, layer.weight], slopes)]


def build(case, largest):
    """Whole numbers, so that every sum is exact and no error can hide in a tolerance."""
    torch.manual_seed(0)
    shape, layout, arguments = (SMALL | LARGE)[case]
    conv = nn.Conv2d(shape[1], *arguments, bias=False, dtype=torch.float64).to(memory_format=layout)
    conv.weight.data.random_(-largest, largest + 1)
    images = torch.empty(shape, dtype=torch.float64, memory_format=layout)
    with warnings.catch_warnings(action="ignore"):  # about lopsided padding
        return conv, images.random_(-largest, largest + 1), conv(images).detach()


def check_float(case, dtype, device):
    conv, images, output = build(case, 4)
    slopes = output.repeat(1, 1, 1, 2).random_(-4, 5)
    expected = [result.to(device, dtype) for result in products(conv, images, slopes[..., ::2])]
    layer, images = Im2ColConv.from_conv(conv).to(device, dtype), images.to(device, dtype)
    assert "implicit GEMM" in layer.kernel_name(images)
    ours = products(layer, images, slopes.to(device, dtype)[..., ::2])
    assert_close(ours, expected, atol=0, rtol=0)
    assert ours[0].is_contiguous(memory_format=(SMALL | LARGE)[case][1])
    assert layer(images[:0]).shape == output[:0].shape


def check_int8(case, device):
    """To the last bit, it gives what the operators give. Some values are ties, and some blank."""
    conv, images, _ = build(case, 254)
    layer, images = QuantizedIm2ColConv.from_conv(conv).float(), images.float()
    images[0], images[2:] = 0, images[2:] * torch.rand_like(images[2:])
    with mock.patch.object(int8, "FLOATS", ()):
        expected = layer(images)
    layer, images = layer.to(device), images.to(device)
    assert "implicit GEMM" in layer.kernel_name(images)
    assert_close(layer(images).cpu(), expected, atol=0, rtol=0)


if __name__ == "__main__":
    coverage.triton_runs = int8.triton_runs = lambda device: True
    blocks._processors = lambda device: 8
    with float32_precision("high"):
        for name in SMALL:
            check_float(name, torch.float32, "cpu")
        check_float("shortcut", torch.float16, "cpu")
        check_int8("pruned", "cpu")
