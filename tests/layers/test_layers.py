"""The im2col layers against `Conv2d`."""

import os
import pickle
import subprocess
import sys
from copy import deepcopy
from pathlib import Path
from unittest import mock

import networks
import pytest
import torch
from fused_cases import float32_precision
from hypothesis import given, settings
from hypothesis import strategies as st
from timm.layers import Conv2dSame, StdConv2d
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from pareflow.errors import PareflowError
from pareflow.layers import Im2ColConv, QuantizedIm2ColConv, int8, patches
from pareflow.layers.fused import coverage
from pareflow.layers.geometry import Geometry
from pareflow.models.checkpoint import load_checkpoint, read_tensors
from pareflow.models.int8_checkpoint import load_int8_checkpoint, save_int8_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
LAYOUTS = [torch.contiguous_format, torch.channels_last]
KINDS = [Im2ColConv, QuantizedIm2ColConv]


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def cases(draw):
    """A float64 convolution, an input for it, and a tile size."""
    groups, kernel, dilation = draw(st.integers(1, 3)), draw(pairs(1, 4)), draw(pairs(1, 2))
    padding = draw(pairs(0, 3) | st.sampled_from(["same", "valid"]))
    torch.manual_seed(draw(st.integers(0, 99)))
    conv = nn.Conv2d(
        groups * draw(st.integers(1, 3)),
        groups * draw(st.integers(1, 3)),
        kernel,
        stride=1 if padding == "same" else draw(pairs(1, 3)),
        padding=padding,
        dilation=dilation,
        groups=groups,
        bias=draw(st.booleans()),
        padding_mode=draw(st.sampled_from(["zeros", "reflect", "replicate", "circular"])),
        dtype=torch.float64,
    ).to(memory_format=draw(st.sampled_from(LAYOUTS)))
    size = [
        max(d * (k - 1) + 1, 4) + draw(st.integers(0, 4))
        for k, d in zip(kernel, dilation, strict=True)
    ]
    images = torch.randn(draw(st.integers(1, 5)), conv.in_channels, *size, dtype=torch.float64)
    images = images.contiguous(memory_format=draw(st.sampled_from(LAYOUTS)))
    return conv, images, draw(st.sampled_from([1, 3000, 20_000, 2**20]))


def results(layer, images):
    """The output, and the gradients of the input and of each parameter."""
    images = images.detach().requires_grad_()
    output = layer(images)
    seed = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output.dtype)
    return output, *torch.autograd.grad(output, [images, *layer.parameters()], seed)


def rounded(values):
    scales = values.detach().abs().amax((1, 2, 3), keepdim=True) / 127
    return (values.detach() / scales).round() * scales


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.add(func.__name__.partition(".")[0])
        return func(*args, **(kwargs or {}))


@pytest.fixture(params=[False, True], ids=["float kernel", "integer kernel"])
def integers(request, monkeypatch):
    monkeypatch.setattr(int8, "integers_pay", lambda device: request.param)
    return request.param


@settings(max_examples=300, deadline=None, derandomize=True)
@given(cases())
def test_outputs_and_gradients_are_those_of_conv2d(case):
    conv, images, tile = case
    with mock.patch.object(patches, "CPU_TILE_BYTES", tile):
        assert_close(results(Im2ColConv.from_conv(conv), images), results(conv, images))


def test_a_layer_of_real_width_matches_too():
    conv, images = nn.Conv2d(24, 40, 3, padding=1).double(), torch.randn(3, 24, 60, 60).double()
    assert_close(results(Im2ColConv.from_conv(conv), images), results(conv, images))


@settings(max_examples=12, deadline=None, derandomize=True)
@given(cases())
def test_first_and_second_derivatives_agree_with_finite_differences(case):
    conv, images, _ = case
    layer = Im2ColConv.from_conv(conv)

    def function(images, weight):
        return torch.func.functional_call(layer, {"weight": weight}, images)

    inputs = images[:2].requires_grad_(), layer.weight
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(cases(), st.booleans())
def test_int8_is_conv2d_of_the_rounded_values_and_so_are_its_gradients(case, integers):
    conv, images, tile = case
    layer = QuantizedIm2ColConv.from_conv(conv)
    conv.weight.data = rounded(conv.weight)
    with (
        mock.patch.object(patches, "CPU_TILE_BYTES", tile),
        mock.patch.object(int8, "integers_pay", return_value=integers),
    ):
        assert_close(results(layer, images), results(conv, rounded(images)))


def test_int8_sums_are_exact_far_beyond_float32s_whole_numbers(integers):
    torch.manual_seed(0)
    layer = QuantizedIm2ColConv(1500, 5, 3, bias=False, dtype=torch.float64)
    layer.weight.data.random_(100, 128)
    images = torch.randint(100, 128, (2, 1500, 4, 4)).double()
    with Operators() as operators:
        output = layer(images)
    assert torch.equal(output, nn.functional.conv2d(images, layer.weight))
    assert output.min() > 2**27
    assert ("_int_mm" in operators.names) == integers == ("int32" in layer.kernel_name(images))


def test_int8_sums_do_not_overflow_int32(integers):
    layer = QuantizedIm2ColConv(140_000, 1, 1, bias=False, dtype=torch.float64)
    layer.weight.data.fill_(127)
    assert layer(torch.full((1, 140_000, 1, 1), 127.0).double()).item() == 140_000 * 127**2


def test_in_int8_a_blank_image_and_a_bright_one_leave_their_neighbours_alone():
    layer, images = QuantizedIm2ColConv(3, 4, 3), torch.randn(3, 3, 5, 5)
    images[1], images[2] = 0, 1e6
    output = layer(images)
    assert torch.equal(output[:1], layer(images[:1]))
    assert torch.equal(output[1], layer.bias.view(4, 1, 1).expand(4, 3, 3))


def test_an_int8_network_learns():
    torch.manual_seed(0)
    module = QuantizedIm2ColConv.throughout(networks.residual())
    images, labels = torch.randn(12, 3, 8, 8), torch.arange(12) % 6
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    optimiser = torch.optim.Adam([layer.weight for layer in layers], 0.05)
    losses = []
    for _ in range(60):
        optimiser.zero_grad()
        losses.append(nn.functional.cross_entropy(module(images), labels))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < 0.7 * losses[0]


def test_the_triton_kernels_match_conv2d_in_tritons_interpreter():
    pytest.importorskip("triton")
    # In a process of its own, as Triton reads the variable when it is imported.
    script = Path(__file__).parents[1] / "fused_cases.py"
    subprocess.run([sys.executable, script], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


def test_triton_takes_only_what_tensor_cores_may_multiply_and_32_bits_can_count(monkeypatch):
    def covers(dtype, batch=2, groups=1):
        images = torch.empty(batch, 4, 64, 64, device="meta")
        geometry = Geometry(images, torch.empty(4, 4 // groups, 3, 3), 1, 0, 1, groups)
        return coverage.covers(geometry, dtype, images.device)

    monkeypatch.setattr(coverage, "triton_runs", lambda device: True)
    assert covers(torch.bfloat16)
    assert not any(covers(torch.bfloat16, *case) for case in [(0, 1), (2**19, 1), (2, 2)])
    assert not covers(torch.float32)
    with float32_precision("high"):
        assert covers(torch.float32)
        assert not covers(torch.float64)


def test_without_a_c_compiler_triton_is_passed_over(monkeypatch, tmp_path):
    pytest.importorskip("triton")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    with pytest.warns(UserWarning, match="needs a C compiler"):
        assert not coverage.triton_runs.__wrapped__(torch.device("cuda"))


def masked():
    return prune.l1_unstructured(nn.Conv2d(4, 6, 3), "weight", 0.5)


SUBCLASSES = {
    "pads for itself": lambda: Conv2dSame(4, 6, 3, stride=2),
    "standardises its weight": lambda: StdConv2d(4, 6, 3),
    "parametrized": lambda: parametrizations.weight_norm(nn.Conv2d(4, 6, 3)),
    "masked": masked,
}


@pytest.mark.parametrize("build", SUBCLASSES.values(), ids=SUBCLASSES)
def test_a_convolution_with_code_of_its_own_keeps_it(build):
    conv, images = build(), torch.randn(2, 4, 8, 8)
    layer = Im2ColConv.from_conv(QuantizedIm2ColConv.from_conv(conv))
    assert_close(results(layer, images), results(conv, images), atol=1e-4, rtol=1e-4)


def test_such_a_layer_can_be_pickled_and_a_lazy_one_is_refused():
    layer, images = Im2ColConv.from_conv(Conv2dSame(4, 6, 3, stride=2)), torch.randn(2, 4, 8, 8)
    assert torch.equal(pickle.loads(pickle.dumps(layer))(images), layer(images))
    with pytest.raises(ValueError, match="Run it once first"):
        Im2ColConv.from_conv(nn.LazyConv2d(4, 3))


@pytest.mark.parametrize("kind", KINDS)
def test_no_native_convolution_runs(kind):
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3, groups=4), Conv2dSame(4, 6, 3), nn.Conv2d(6, 2, 1)
    )
    for module, native in ((model, True), (kind.throughout(model), False)):
        with Operators() as operators:
            results(module, torch.randn(2, 3, 8, 8))
        assert any("conv" in name for name in operators.names) == native


@pytest.mark.parametrize("kind", KINDS)
def test_backward_keeps_no_patches(kind):
    layer, images, kept = kind(8, 8, 5, padding=2), torch.randn(2, 8, 9, 9), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.nbytes), lambda _: None):
        layer(images)
    assert 0 < sum(kept) <= images.nbytes + layer.weight.nbytes


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_stands_in_for_conv2d(kind, layout):
    conv = nn.Conv2d(3, 4, 3).eval()
    conv.bias.requires_grad_(False)
    layer, images = kind.from_conv(conv), torch.randn(2, 3, 6, 6).contiguous(memory_format=layout)
    assert (type(layer), layer.training, layer.bias.requires_grad) == (kind, False, False)
    assert layer.weight.data_ptr() != conv.weight.data_ptr()
    deepcopy(layer).load_state_dict(conv.state_dict())
    assert layer(images).stride() == conv(images).stride()
    layer(images).relu_().sum().backward()
    for unusual in (images[0], images[:0], images[..., ::2], images[:1].expand(3, -1, -1, -1)):
        assert_close(layer(unusual), conv(unusual), atol=0.05, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("groups", [1, 8])
def test_under_autocast_it_computes_in_half_and_keeps_float_gradients(kind, groups):
    torch.manual_seed(0)
    conv, images = nn.Conv2d(8, 8, 3, groups=groups), torch.randn(4, 8, 9, 9)
    with torch.autocast("cpu", torch.bfloat16):
        output, *gradients = results(kind.from_conv(conv), images)
    assert output.dtype == torch.bfloat16
    for ours, exact in zip([output.float(), *gradients], results(conv, images), strict=True):
        assert_close(ours, exact, atol=0.03 * float(exact.detach().abs().max()), rtol=0)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.ones(1, 2, 5, 5), r"\[batch, 3, height, width\], but got \[1, 2, 5, 5\]"),
        (torch.ones(1, 3, 2, 5), r"spans \[3, 3\], and the padded input only \[2, 5\]"),
        (torch.ones(1, 3, 5, 5).double(), "float64, but the weight is torch.float32"),
    ],
)
def test_what_conv2d_refuses_is_refused(images, message):
    with pytest.raises(RuntimeError, match=message):
        Im2ColConv(3, 4, 3)(images)


@pytest.mark.parametrize("network", ["residual", "grouped"])
def test_an_int8_checkpoint_holds_int8_and_reloads_exactly(network, tmp_path):
    model = networks.prune(networks.load(network), 0.5)
    save_int8_checkpoint(model, tmp_path)
    filters = [x for name, x in read_tensors(tmp_path).items() if name.endswith("0.weight")]
    assert [x.dtype for x in filters] == [torch.int8] * 3
    expected = QuantizedIm2ColConv.throughout(model.module)(model.example())
    assert torch.equal(load_int8_checkpoint(tmp_path, trust=True).module(model.example()), expected)
    with pytest.raises(PareflowError, match="not a pareflow checkpoint"):
        load_checkpoint(tmp_path)
