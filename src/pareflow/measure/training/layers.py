"""The time that each convolution takes, forward and backward."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.autograd.graph import Node

from pareflow.layers import Im2ColConv
from pareflow.measure.training.results import LayerTime
from pareflow.measure.training.step import TrainingStep


def time_layers(step: TrainingStep) -> list[LayerTime]:
    """Runs one step with hooks. Layers are in running order, and one that is reused adds up."""
    layers: dict[str, tuple[str, str]] = {}
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    watch = step.new_watch()

    def start(*_: object) -> None:
        watch.restart()

    def stop(name: str, direction: str, *_: object) -> None:
        seconds[name, direction] += watch.stop()

    def after_forward(name: str, layer: nn.Conv2d, inputs: Any, output: Tensor) -> None:
        stop(name, "forward")
        layers[name] = _shape(layer), _kernel(layer, inputs[0])
        # Not a module's backward hooks: those forbid an in-place ReLU next, and on a first layer
        # they fire before the work is done.
        for node in _nodes(output.grad_fn, until=inputs[0].grad_fn):
            hooks.enter_context(node.register_prehook(start))
            hooks.enter_context(node.register_hook(partial(stop, name, "backward")))

    with ExitStack() as hooks:
        for name, layer in step.module.named_modules():
            if isinstance(layer, nn.Conv2d):
                hooks.enter_context(layer.register_forward_pre_hook(start))
                hooks.enter_context(layer.register_forward_hook(partial(after_forward, name)))
        step.run_untimed()
    return [
        LayerTime(name, *about, 1000 * seconds[name, "forward"], 1000 * seconds[name, "backward"])
        for name, about in layers.items()
    ]


def _nodes(last: Node | None, until: Node | None) -> Iterator[Node]:
    """What autograd recorded between a layer's input and its output."""
    waiting, seen = [last], {None, until}
    while waiting:
        # A node with nothing after it only stores a gradient, and may belong to several layers.
        if (node := waiting.pop()) not in seen and node is not None and node.next_functions:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            yield node


def _shape(layer: nn.Conv2d) -> str:
    height, width = layer.kernel_size
    stride = "×".join(map(str, layer.stride if len(set(layer.stride)) > 1 else layer.stride[:1]))
    return (
        f"{layer.in_channels}→{layer.out_channels}, {height}×{width}"
        + (f", stride {stride}" if stride != "1" else "")
        + (f", {layer.groups} groups" if layer.groups > 1 else "")
    )


def _kernel(layer: nn.Conv2d, images: Tensor) -> str:
    return layer.kernel_name(images) if isinstance(layer, Im2ColConv) else "torch.conv2d"
