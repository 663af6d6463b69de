import networks
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from pareflow.layers import Im2ColConv, QuantizedIm2ColConv
from pareflow.measure.training.benchmark import benchmark_training
from pareflow.measure.training.results import Protocol
from pareflow.measure.training.step import TrainingStep

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("kind", [Im2ColConv, QuantizedIm2ColConv])
@pytest.mark.parametrize(("groups", "size"), [(1, 3), (1, 20), (2, 9), (6, 9)])
def test_the_layers_give_what_they_give_on_the_cpu(kind, groups, size):
    torch.manual_seed(0)
    layer = kind(6, 6, 3, stride=2, padding=1, groups=groups, dtype=torch.float64)
    images, results = torch.randn(2, 6, size, size, dtype=torch.float64), []
    for device in ("cpu", "cuda"):
        inputs = images.to(device).detach().requires_grad_()
        output = layer.to(device)(inputs)
        results.append(
            [output, *torch.autograd.grad(output.square().sum(), [inputs, layer.weight])]
        )
    assert_close(*results, check_device=False)


def test_a_replayed_graph_trains_as_the_operators_do():
    module, labels = networks.residual().cuda(), torch.arange(4, device="cuda")
    images = torch.randn(4, 3, 16, 16, device="cuda")
    eager, replayed = (
        TrainingStep(Im2ColConv.throughout(module), images, labels, Protocol()) for _ in range(2)
    )
    replayed.capture_graphs()
    for _ in range(20):
        eager.run()
        replayed.run()
    assert_close(replayed.module.state_dict(), eager.module.state_dict(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("fast", [False, True])
def test_every_case_is_measured(fast):
    protocol = Protocol([2, 8], 2, 3, 2, None, True, mixed_precision=fast, cuda_graphs=fast)
    model = networks.load("residual")
    results = benchmark_training({"dense": model}, "dense", protocol, device="cuda")
    assert [case.status for case in results.cases] == ["ok"] * 6
    convolutions = sum(isinstance(layer, nn.Conv2d) for layer in model.module.modules())
    for case in results.cases:
        assert case.peak_bytes > 8 * case.params
        assert sum(layer.backward_ms > 0 for layer in case.layers) == convolutions
