"""A ResNet-18 training step with `Im2ColConv`, beside `F.unfold` + matmul and `Conv2d`."""

import argparse
import sys
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from pareflow.layers import Im2ColConv, QuantizedIm2ColConv
from pareflow.measure.statistics import speedup
from pareflow.measure.training.config import TrainingConfig
from pareflow.measure.training.step import TrainingStep
from pareflow.models.loading import load_model
from pareflow.prune.config import PruneConfig
from pareflow.prune.shrinking import shrink

GPU = torch.cuda.is_available()
BATCH, TARGET_SPEEDUP = (100, 3.0) if GPU else (10, 1.7)
TARGET_MEMORY = 0.5
UNFOLD, OURS, INT8 = "F.unfold + matmul", "Im2ColConv", "QuantizedIm2ColConv"


class UnfoldConv(nn.Conv2d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        assert bias is None
        assert not isinstance(self.padding, str)
        rows = (input.shape[2] + 2 * self.padding[0] - self.kernel_size[0]) // self.stride[0] + 1
        patches = nn.functional.unfold(input, self.kernel_size, 1, self.padding, self.stride)
        # Expanded, as matmul would otherwise copy the patches to fold the batch into them.
        filters = weight.flatten(1).expand(len(input), -1, -1)
        return (filters @ patches).view(len(input), len(weight), rows, -1)


def unfolding(module: nn.Module) -> nn.Module:
    module = deepcopy(module)
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.__class__ = UnfoldConv
    return module


def steps_of(module: nn.Module, batch: int, ratio: float) -> dict[str, TrainingStep]:
    device, last = "cuda" if GPU else "cpu", torch.channels_last
    images = torch.randn(batch, 3, 224, 224, device=device)
    labels = torch.randint(1000, (batch,), device=device)

    def step(copy: nn.Module, layout: torch.memory_format, **options: bool) -> TrainingStep:
        copy = copy.to(device).to(memory_format=layout)
        protocol = TrainingConfig.parse(options)
        return TrainingStep(copy, images.contiguous(memory_format=layout), labels, protocol)

    steps = {
        UNFOLD: step(unfolding(module), torch.contiguous_format),
        OURS: step(Im2ColConv.throughout(module), last),
        f"{OURS}, default layout": step(Im2ColConv.throughout(module), torch.contiguous_format),
        INT8: step(QuantizedIm2ColConv.throughout(module), last),
        "Conv2d": step(deepcopy(module), torch.contiguous_format),
    }
    if GPU or ratio < 0.9:  # oneDNN hangs on that one
        steps["Conv2d, channels-last"] = step(deepcopy(module), last)
    if GPU:
        steps[f"{OURS}, graph"] = step(Im2ColConv.throughout(module), last)
        steps[f"{OURS}, bf16, graph"] = step(
            Im2ColConv.throughout(module), last, mixed_precision=True
        )
    return steps


def compare(steps: dict[str, TrainingStep], rounds: int) -> bool:
    """Prints a line for each, and says whether the targets hold."""
    peaks = {name: step.peak_bytes() for name, step in steps.items()}
    for name, step in steps.items():
        if name.endswith("graph"):
            step.capture_graphs()
        step.run()
    runs = [{name: step.run() for name, step in steps.items()} for _ in range(rounds)]
    total = {name: [[run[name].total] for run in runs] for name in steps}
    forward = {name: np.median([run[name].forward for run in runs]) for name in steps}
    gains = {name: speedup(total[UNFOLD], total[name]) for name in steps}
    for name in steps:
        print(
            f"  {name:28} {np.median(total[name]):7.1f} ms, forward {forward[name]:7.1f}, "
            "{:.2f}× ({:.2f} to {:.2f}), ".format(*gains[name]),
            f"{peaks[name] / 1e6:6.0f} MB, {peaks[name] / peaks[UNFOLD]:.2f} of unfold's",
        )
    lean = GPU or peaks[OURS] <= TARGET_MEMORY * peaks[UNFOLD]
    int8_pays = not GPU or forward[INT8] < forward[OURS]
    return bool(gains[OURS].value >= TARGET_SPEEDUP and lean and int8_pays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=BATCH)
    parser.add_argument("--rounds", type=int, default=10)
    arguments = parser.parse_args()
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    if GPU:
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")
    model = load_model("torchvision.models:resnet18")  # weights do not change the time
    met = {}
    for ratio in (0, 0.5, 0.9):
        print(f"ratio {ratio}, batch {arguments.batch}")
        pruned, _ = shrink(model, PruneConfig(ratio=ratio, repair="none"), None)
        met[ratio] = compare(steps_of(pruned.module, arguments.batch, ratio), arguments.rounds)
    print(f"targets, unpruned at batch {BATCH}: {'met' if met[0] else 'not met'} here")
    sys.exit(arguments.batch == BATCH and not met[0])


if __name__ == "__main__":
    main()
