"""`Conv2d` by im2col and matrix multiplication."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, Self, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from pareflow.layers.derivatives import Partial
from pareflow.layers.fused.coverage import covers
from pareflow.layers.geometry import Geometry, Pair, arithmetic, check
from pareflow.layers.products import by_columns

M = TypeVar("M", bound=nn.Module)


class Im2ColConv(nn.Conv2d):
    """Takes the arguments of `Conv2d`, and has its parameters, results and memory layout.

    It is fastest when the model and its input are channels-last.
    """

    @classmethod
    def from_conv(cls, conv: nn.Conv2d) -> Self:
        """A copy of `conv`, with parameters of its own."""
        if not isinstance(conv, nn.Conv2d):
            raise TypeError(f"Expected a Conv2d, but got a {type(conv).__name__}.")
        return cast(Self, cls.throughout(conv))

    @classmethod
    def throughout(cls, model: M) -> M:
        """A copy of `model`, in which every `Conv2d` is of this class."""
        # `torch.nn.utils.prune` leaves computed weights behind, which cannot be copied as they are.
        attributes = (value for layer in model.modules() for value in vars(layer).values())
        computed = {id(x): x.detach() for x in attributes if isinstance(x, Tensor) and x.grad_fn}
        model = deepcopy(model, computed)
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                if nn.parameter.is_lazy(layer.weight):
                    raise ValueError("A lazy convolution has no weight yet. Run it once first.")
                layer.__class__ = _combined(cls, type(layer))
        return model

    def kernel_name(self, images: Tensor) -> str:
        """What multiplies the matrices, for this input."""
        dtype = arithmetic(images)
        way = "by columns" if by_columns(self.weight.shape, self.groups, dtype) else "matmul"
        if covers(self._geometry(images), dtype, images.device):
            way = "implicit GEMM"
        return f"{str(dtype).removeprefix('torch.')} {way}"

    def _geometry(self, images: Tensor) -> Geometry:
        batch = images[None] if images.ndim == 3 else images
        return Geometry(batch, self.weight, self.stride, self.padding, self.dilation, self.groups)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: Pair | str = self.padding
        if self.padding_mode != "zeros":
            input = functional.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = 0
        return self._conv2d(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def _conv2d(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        groups: int = 1,
    ) -> Tensor:
        """Stands in for `torch.conv2d`."""
        if input.ndim == 3:
            return self._conv2d(input[None], weight, bias, stride, padding, dilation, groups)[0]
        images, weight = input.to(arithmetic(input)), weight.to(arithmetic(weight))
        check(images, weight, groups)
        geometry = Geometry(images, weight, stride, padding, dilation, groups)
        if min(geometry.output[2:]) < 1:
            span, padded = geometry.span, list(geometry.padded)
            raise RuntimeError(f"The kernel spans {span}, and the padded input only {padded}.")
        with torch.autocast(images.device.type, enabled=False):
            output = self._convolve(images, weight, geometry)
        return output if bias is None else output.add_(bias.view(-1, 1, 1))

    def _convolve(self, images: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
        output: Tensor = Partial.apply(geometry, images, weight, None)
        return output


def _combined(kind: type[Im2ColConv], original: type[nn.Conv2d]) -> type[Im2ColConv]:
    """A subclass of `Conv2d` keeps its own code, such as timm's padding, around our product."""
    original = getattr(original, "_original", original)
    if original is nn.Conv2d or issubclass(original, Im2ColConv):
        return kind

    def forward(self: Im2ColConv, *inputs: Any, **options: Any) -> Any:
        with _Rerouting(self._conv2d):
            return original.forward(self, *inputs, **options)

    def reduce(self: Im2ColConv, protocol: int) -> tuple[Any, ...]:
        return _blank, (kind, original), vars(self)  # pickle cannot find this class

    members = {"forward": forward, "__reduce_ex__": reduce, "_original": original}
    return type(f"{kind.__name__}[{original.__name__}]", (original, kind), members)


def _blank(kind: type[Im2ColConv], original: type[nn.Conv2d]) -> Im2ColConv:
    return object.__new__(_combined(kind, original))


class _Rerouting(TorchFunctionMode):
    def __init__(self, conv2d: Callable[..., Tensor]) -> None:
        super().__init__()
        self._conv2d = conv2d

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._conv2d if func is torch.conv2d else func)(*args, **(kwargs or {}))
