"""A layer replaced by two or three cheaper ones, with nothing in between."""

from typing import Literal

from torch import Tensor, nn

# `rank`: the same kernel with fewer filters, then 1×1. `spatial`: k×1, then 1×k.
# `cp`: 1×1, the same kernel depthwise, then 1×1.
Form = Literal["rank", "spatial", "cp"]
_Plain = nn.Conv2d | nn.Linear
_AXES: dict[Form, tuple[set[int], set[int]]] = {  # of the kernel, in the first and second factors
    "rank": ({0, 1}, set()),
    "spatial": ({0}, {1}),
    "cp": (set(), set()),
}


class Factored(nn.Module):
    """Its weights are left uninitialised, for the caller to fill."""

    first: _Plain
    second: _Plain  # which has the bias

    def __init__(self, layer: nn.Module, form: Form, rank: int) -> None:
        assert isinstance(layer, _Plain)
        super().__init__()
        self.form = form
        for name, factor in _factors(layer, form, rank).items():
            self.add_module(name, factor.to_empty(device=layer.weight.device))

    def forward(self, x: Tensor) -> Tensor:
        for factor in self.children():
            x = factor(x)
        return x

    def weights(self) -> list[nn.Parameter]:
        """In running order."""
        return [factor.get_parameter("weight") for factor in self.children()]


def width(layer: nn.Module) -> int:
    """The outputs of a convolution or linear layer, factored or not."""
    if isinstance(layer, Factored):
        return width(layer.second)
    return int(vars(layer).get("out_channels") or vars(layer)["out_features"])


def _factors(layer: _Plain, form: Form, rank: int) -> dict[str, _Plain]:
    bias = layer.bias is not None
    if isinstance(layer, nn.Linear):
        return {
            "first": nn.Linear(layer.in_features, rank, bias=False, device="meta"),
            "second": nn.Linear(rank, layer.out_features, bias=bias, device="meta"),
        }

    def convolution(
        inputs: int, outputs: int, axes: set[int], groups: int = 1, bias: bool = False
    ) -> nn.Conv2d:
        """With the layer's geometry along `axes`, and pointwise along any other."""
        kernel, stride, padding, dilation = (
            (int(pair[0]) if 0 in axes else plain, int(pair[1]) if 1 in axes else plain)
            for pair, plain in zip(
                (layer.kernel_size, layer.stride, layer.padding, layer.dilation),
                (1, 1, 0, 1),
                strict=True,
            )
        )
        return nn.Conv2d(
            inputs, outputs, kernel, stride, padding, dilation, groups, bias, device="meta"
        )

    first, second = _AXES[form]
    # With no bias before it, a factor's zero padding means what the layer's did.
    factors: dict[str, _Plain] = {"first": convolution(layer.in_channels, rank, first)}
    if form == "cp":
        factors["depthwise"] = convolution(rank, rank, {0, 1}, groups=rank)
    return factors | {"second": convolution(rank, layer.out_channels, second, bias=bias)}
