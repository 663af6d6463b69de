import fused_cases
import networks
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from pareflow.layers import Im2ColConv, QuantizedIm2ColConv
from pareflow.layers.fused.coverage import triton_runs
from pareflow.measure.training.benchmark import benchmark_training
from pareflow.measure.training.config import TrainingConfig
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


@pytest.fixture
def _triton():
    if not triton_runs(torch.device("cuda", 0)):
        pytest.skip("needs Triton, and compute capability 8")
    with fused_cases.float32_precision("high"):
        yield


fused = pytest.mark.usefixtures("_triton")


@fused
@pytest.mark.parametrize(
    ("case", "dtype"),
    [
        *((case, torch.float32) for case in fused_cases.SMALL | fused_cases.LARGE),
        *((case, torch.bfloat16) for case in ("pruned", "wide", "many positions")),
        ("stem", torch.float16),
    ],
    ids=str,
)
def test_the_fused_products_are_those_of_conv2d(case, dtype):
    fused_cases.check_float(case, dtype, "cuda")


@fused
@pytest.mark.parametrize("case", ["stem", "pruned", "wide", "many positions"])
def test_fused_int8_is_exact(case):
    fused_cases.check_int8(case, "cuda")


@fused
def test_tf32_is_close_and_repeatable_and_used_only_if_allowed():
    torch.manual_seed(0)
    layer = Im2ColConv(64, 64, 3, padding=1, bias=False, device="cuda")
    images = torch.randn(16, 64, 28, 28, device="cuda")
    slopes = torch.randn_like(images)
    rough = fused_cases.products(layer, images, slopes)
    assert_close(fused_cases.products(layer, images, slopes), rough, atol=0, rtol=0)
    with fused_cases.float32_precision("highest"):
        assert layer.kernel_name(images) == "float32 matmul"
        fine = fused_cases.products(layer, images, slopes)
    exact = fused_cases.products(layer.double(), images.double(), slopes.double())
    for results, tolerance in ((rough, 2e-3), (fine, 2e-5)):
        for ours, expected in zip(results, exact, strict=True):
            assert (ours - expected).norm() < tolerance * expected.norm()


@fused
def test_the_fused_kernels_reach_past_32_bit_offsets():
    if torch.cuda.mem_get_info()[0] < 32e9:
        pytest.skip("needs 32 GB")
    options = {"device": "cuda", "dtype": torch.bfloat16}
    layer = Im2ColConv(64, 64, 1, bias=False, **options)
    images = torch.zeros(520, 256, 256, 64, **options).permute(0, 3, 1, 2)
    nn.init.ones_(layer.weight)
    images[-1, :, -1].random_(0, 2)
    assert "implicit GEMM" in layer.kernel_name(images)
    *ours, by_weight = fused_cases.products(layer, images, images)
    expected = fused_cases.products(layer, images[-1:], images[-1:])
    assert_close([*(result[-1:] for result in ours), by_weight], expected, atol=0, rtol=0)


@fused
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_the_fused_kernels_run_where_their_operands_are():
    fused_cases.check_float("pruned", torch.float32, "cuda:1")
    fused_cases.check_int8("pruned", "cuda:1")


@fused
@pytest.mark.parametrize("kind", [Im2ColConv, QuantizedIm2ColConv])
def test_a_graph_captures_the_fused_kernels(kind):
    layer = kind(13, 51, 3, stride=2, padding=1, bias=False, device="cuda")
    images, slopes = (torch.randn(4, *size, device="cuda") for size in [(13, 8, 8), (51, 4, 4)])
    fused_cases.products(layer, images, slopes)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = fused_cases.products(layer, images, slopes)
    images.normal_()
    graph.replay()
    assert_close(replayed, fused_cases.products(layer, images, slopes), atol=0, rtol=0)


def test_a_replayed_graph_trains_as_the_operators_do():
    module, labels = networks.residual().cuda(), torch.arange(4, device="cuda")
    images = torch.randn(4, 3, 16, 16, device="cuda")
    eager, replayed = (
        TrainingStep(Im2ColConv.throughout(module), images, labels, TrainingConfig())
        for _ in range(2)
    )
    replayed.capture_graphs()
    for _ in range(20):
        eager.run()
        replayed.run()
    assert_close(replayed.module.state_dict(), eager.module.state_dict(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("fast", [False, True])
def test_every_case_is_measured(fast):
    protocol = TrainingConfig(
        batch_sizes=[2, 8],
        profiles=2,
        runs=3,
        warmups=2,
        max_seconds=None,
        quantize=True,
        mixed_precision=fast,
        cuda_graphs=fast,
    )
    model = networks.load("residual")
    results = benchmark_training({"dense": model}, "dense", protocol, device="cuda")
    assert [case.status for case in results.cases] == ["ok"] * 6
    convolutions = sum(isinstance(layer, nn.Conv2d) for layer in model.module.modules())
    for case in results.cases:
        assert case.peak_bytes > 8 * case.params
        assert sum(layer.backward_ms > 0 for layer in case.layers) == convolutions
