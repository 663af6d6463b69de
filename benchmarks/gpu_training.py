"""The `training` step's whole protocol for ResNet-18, with no cap on time, on a GPU."""

import torch

from pareflow.measure.training.benchmark import benchmark_training
from pareflow.measure.training.config import TrainingConfig
from pareflow.measure.training.results import OK
from pareflow.models.loading import load_model
from pareflow.models.torch_device import torch_device
from pareflow.prune.config import PruneConfig
from pareflow.prune.shrinking import shrink

RATIOS = (0, 0.5)


def main() -> None:
    if torch_device("auto") != "cuda":
        print("not measured: PyTorch has no GPU here")
        return
    torch.manual_seed(0)
    model = load_model("torchvision.models:resnet18")  # weights do not change the time
    models = {str(r): shrink(model, PruneConfig(ratio=r, repair="none"), None)[0] for r in RATIOS}
    cases = benchmark_training(models, "0", TrainingConfig(max_seconds=None)).cases
    for case in cases:
        print(f"ratio {case.variant:3} {case.convolution:7} batch {case.batch:3}: ", end="")
        if case.status != OK:
            print(case.status)
            continue
        print(
            "{:.2f}, {:.2f} and {:.2f} ms (least, mean, most)".format(*case.spread("total")),
            f"over {len(case.runs)} runs, {case.peak_bytes / 1e6:.0f} MB, {case.kernels}",
        )
    raise SystemExit(any(case.status != OK for case in cases))


if __name__ == "__main__":
    main()
