"""A layer replaced by two thinner ones, with nothing in between."""

from typing import Literal

from torch import Tensor, nn

# `rank`: the same kernel with fewer filters, then 1×1. `spatial`: k×1, then 1×k.
Form = Literal["rank", "spatial"]
_Plain = nn.Conv2d | nn.Linear


class Factored(nn.Module):
    """Its weights are left uninitialised, for the caller to fill."""

    def __init__(self, layer: nn.Module, form: Form, rank: int) -> None:
        assert isinstance(layer, _Plain)
        super().__init__()
        self.form, device = form, layer.weight.device
        self.first, self.second = (f.to_empty(device=device) for f in _factors(layer, form, rank))

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.second(self.first(x))
        return y


def width(layer: nn.Module) -> int:
    """The outputs of a convolution or linear layer, factored or not."""
    if isinstance(layer, Factored):
        return width(layer.second)
    return int(vars(layer).get("out_channels") or vars(layer)["out_features"])


def _factors(layer: _Plain, form: Form, rank: int) -> tuple[_Plain, _Plain]:
    bias = layer.bias is not None
    if isinstance(layer, nn.Linear):
        return (
            nn.Linear(layer.in_features, rank, bias=False, device="meta"),
            nn.Linear(rank, layer.out_features, bias=bias, device="meta"),
        )

    def convolution(inputs: int, outputs: int, axes: set[int], bias: bool) -> nn.Conv2d:
        """With the layer's geometry along `axes`, and pointwise along the other."""
        kernel, stride, padding, dilation = (
            (int(pair[0]) if 0 in axes else plain, int(pair[1]) if 1 in axes else plain)
            for pair, plain in zip(
                (layer.kernel_size, layer.stride, layer.padding, layer.dilation),
                (1, 1, 0, 1),
                strict=True,
            )
        )
        return nn.Conv2d(
            inputs, outputs, kernel, stride, padding, dilation, bias=bias, device="meta"
        )

    first = {0} if form == "spatial" else {0, 1}
    return (
        # With no bias here, the second factor's zero padding means what the layer's did.
        convolution(layer.in_channels, rank, first, bias=False),
        convolution(rank, layer.out_channels, {0, 1} - first, bias),
    )
