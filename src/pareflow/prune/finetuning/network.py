"""A classifier in the form that trains fastest: channels last, and BatchNorm folded away."""

from operator import itemgetter

import torch
from torch import Tensor, nn
from torch.fx import Interpreter

from pareflow.models.classifier import Classifier
from pareflow.prune.finetuning.depthwise import Depthwise
from pareflow.prune.layer import Norm
from pareflow.prune.tracing import Trace, arguments, only_user, operator_name


class FoldedNetwork:
    """It runs on the module's own tensors, so training it trains the module."""

    def __init__(self, model: Classifier, batch: int) -> None:
        self._trace, self._batch, self.device = Trace(model, batch), batch, model.device
        self.parameters, graph = list(model.module.parameters()), self._trace.graph
        for node in list(graph.nodes):
            if operator_name(node) == "conv2d":
                given, after = arguments(node), only_user(node)
                if after and operator_name(after) == "batch_norm":
                    norm = itemgetter(*Norm._fields)(arguments(after))
                    if all(norm[:4]) and not arguments(after)["training"]:
                        given["norm"] = norm
                        after.replace_all_uses_with(node)
                        graph.erase_node(after)
                node.target, node.args, node.kwargs = _convolve, (), given
        self._interpreter = Interpreter(nn.Module(), graph=graph)

    def __call__(self, images: Tensor) -> Tensor:
        """For any number of images, a batch at a time."""
        return torch.cat([self._run(part)[: len(part)] for part in images.split(self._batch)])

    def _run(self, images: Tensor) -> Tensor:
        whole = images[torch.arange(self._batch) % len(images)]
        inputs = {self._trace.input: whole.contiguous(memory_format=torch.channels_last)}
        (scores,) = self._interpreter.run(
            initial_env=self._trace.stored | inputs, enable_io_processing=False
        )
        self._interpreter.env.clear()
        return torch.Tensor.float(scores)


def _convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int] | str,
    dilation: list[int],
    groups: int,
    norm: Norm | None = None,
) -> Tensor:
    if norm:
        weight, bias = Norm(*norm).folded_into(weight, bias)
    if input.is_cpu and input.ndim == 4 and not isinstance(padding, str):
        if 1 < groups == len(weight) == input.shape[1] and max(dilation) == 1:
            bias = weight.new_zeros(groups) if bias is None else bias
            return Depthwise.apply(input, weight, bias, stride, padding)  # type: ignore[no-any-return]
        # oneDNN never returns from the backward pass of a narrow, strided 1×1 in channels-last.
        if weight.shape[2:] == (1, 1) and max(stride) > 1:
            padded = nn.functional.pad(input, [padding[-1]] * 2 + [padding[0]] * 2)
            input, stride, padding = padded[..., :: stride[0], :: stride[-1]], [1], [0]
    return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)
