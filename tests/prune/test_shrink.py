"""Refitting, and shrinking to a budget."""

import re
from copy import deepcopy
from dataclasses import replace

import networks
import onnx
import photographs
import pytest
import torch
from networks import classifier, unexplained
from torch import nn

from pareflow.errors import PareflowError
from pareflow.images.preprocessing import Preprocessing
from pareflow.models.checkpoint import load_checkpoint, save_checkpoint
from pareflow.models.export import export_onnx
from pareflow.models.factored import Factored
from pareflow.prune import layer_graph, refit
from pareflow.prune.config import PruneConfig
from pareflow.prune.coupling import coupling_in
from pareflow.prune.layer_graph import ForwardPass, LayerGraph
from pareflow.prune.shrinking import shrink
from pareflow.prune.space import SearchSpace, Subnet
from pareflow.prune.tracing import BATCH, Trace

SMALL = Preprocessing(18, (16, 16))
BLOCKS = [
    *("chain", "residual", "concatenated", "grouped", "depthwise", "squeeze_excite"),
    *("spatial_attention", "gated", "flattened", "normalised", "typed_width", "unknown_operator"),
]


@pytest.mark.parametrize("name", BLOCKS)
def test_refitting_repairs_most_of_what_l1_breaks(name, calibration, unseen):
    original = networks.load(name)
    plain, plain_record = shrink(original, PruneConfig(ratio=0.5, repair="none"), None)
    refitted, record = shrink(original, PruneConfig(ratio=0.5), calibration)
    assert [c.width_after for c in record.layers] == [c.width_after for c in plain_record.layers]
    assert unexplained(original, refitted, unseen) < unexplained(original, plain, unseen) / 2


@pytest.mark.parametrize("name", BLOCKS)
def test_a_budget_is_met_and_the_model_still_works(name, calibration, unseen):
    original = networks.load(name)
    before = deepcopy(original.module.state_dict())
    light, _ = shrink(original, PruneConfig(macs=0.75), calibration)
    assert 0.35 < light.cost().macs / original.cost().macs <= 0.75
    assert unexplained(original, light, unseen) < 0.2
    torch.testing.assert_close(original.module.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["residual", "depthwise"])
def test_refitting_in_bfloat16_is_as_good(name, calibration, unseen, monkeypatch):
    def lost():
        light, _ = shrink(original, PruneConfig(ratio=0.5), calibration)
        return unexplained(original, light, unseen)

    original = networks.load(name)
    in_float32 = lost()
    monkeypatch.setattr(
        layer_graph, "half_precision", lambda _, wanted: torch.autocast("cpu", enabled=wanted)
    )
    monkeypatch.setattr(layer_graph, "_LEAST_MACS_FOR_HALF", 0)
    assert in_float32 != lost() < 1.3 * in_float32


@pytest.mark.parametrize("confidence", [1, 1e5])
def test_the_cut_falls_where_the_prediction_does_not_feel_it(calibration, unseen, confidence):
    def wiring(m, x):
        x = m.stem(x)
        return confidence * m.head(m.vital(x) + 1e-3 * m.idle(x))

    torch.manual_seed(0)
    twins = {name: networks.block(32, 32) for name in ("vital", "idle")}
    original = classifier(
        networks.Wired(wiring, stem=networks.block(3, 32), **twins, head=networks.head(32))
    )
    light, record = shrink(original, PruneConfig(macs=0.7), calibration)
    layers = {layer.name: layer for layer in record.layers}
    assert (layers["idle.0"].form, layers["vital.0"].form) == ("spatial", None)
    assert layers["idle.0"].rank % 8 == 0
    assert layers["vital.0"].sensitivity > 1e4 * layers["idle.0"].sensitivity
    assert unexplained(original, light, unseen) < 1e-3


def test_a_budget_can_be_met_without_factoring(calibration):
    original = networks.load("chain")
    for factor in (True, False):
        light, record = shrink(original, PruneConfig(macs=0.5, factor=factor), calibration)
        assert light.cost().macs <= 0.5 * original.cost().macs
        assert any(layer.form for layer in record.layers) == factor


def test_copied_channels_are_removed_at_no_loss(calibration, unseen):
    torch.manual_seed(0)
    module = nn.Sequential(
        networks.block(3, 32),
        networks.block(32, 32, groups=32),
        networks.block(32, 8, 1),
        networks.head(8),
    )
    for tensor in module[:2].state_dict().values():
        if tensor.ndim:
            tensor[16:] = tensor[:16]
    original = classifier(module)
    light, record = shrink(original, PruneConfig(macs=0.55), calibration)
    assert [layer.width_after for layer in record.layers[:2]] == [16, 16]
    assert unexplained(original, light, unseen) < 0.01


def test_sensitivity_is_the_divergence_that_it_claims_to_be(calibration):
    original = networks.load("chain")
    _, record = shrink(original, PruneConfig(ratio=0.5), calibration)
    images = torch.from_numpy(next(calibration.batches(32)))
    with torch.no_grad():
        hidden = original.module[0][:2](images)
        wanted, divergence = original.module(images).log_softmax(1), 0
        for channel in range(16):
            varied = hidden.clone()
            varied[:, channel] += 0.1 * (hidden[:, channel] - hidden[:, channel].mean())
            scores = original.module[1:](original.module[0][2](varied)).log_softmax(1)
            divergence += (wanted.exp() * (wanted - scores)).sum(1).mean()
    assert record.layers[0].sensitivity == pytest.approx(float(divergence), rel=0.5)


def test_an_impossible_budget_gives_the_smallest_that_works(calibration):
    original = networks.load("residual")
    with pytest.raises(PareflowError, match="smallest possible budget") as error:
        shrink(original, PruneConfig(macs=0.001), calibration)
    smallest = float(re.findall(r"0\.\d+", str(error.value))[-1])
    shrunken, _ = shrink(original, PruneConfig(macs=smallest), calibration)
    assert shrunken.cost().macs <= smallest * original.cost().macs
    with pytest.raises(PareflowError, match="smallest possible budget"):
        shrink(original, PruneConfig(macs=smallest - 0.001), calibration)


def test_an_impossible_speedup_gives_the_largest(calibration):
    with pytest.raises(PareflowError, match="largest possible speed-up is about"):
        shrink(networks.load("chain"), PruneConfig(speedup=1000, threads=1), calibration)


def test_what_cannot_be_shrunk_is_listed(calibration):
    def wiring(m, x):
        return m.head(m.mix(m.each(m.stem(x).roll(1, dims=1))))

    layers = {"stem": networks.block(3, 16), "each": networks.block(16, 16, groups=16)}
    module = networks.Wired(wiring, **layers, mix=networks.block(16, 32), head=networks.head(32))
    _, record = shrink(classifier(module), PruneConfig(macs=0.9), calibration)
    assert [layer.name for layer in record.layers if layer.stuck] == ["each.0"]


def test_only_the_seed_changes_the_model_and_not_the_memory_at_hand(calibration, monkeypatch):
    def weights(seed):
        model, _ = shrink(networks.load("residual"), PruneConfig(macs=0.6, seed=seed), calibration)
        return torch.cat([parameter.flatten() for parameter in model.module.parameters()])

    first, other = weights(0), weights(1)
    monkeypatch.setattr(refit, "_CACHE_BYTES", 0)
    assert torch.equal(first, weights(0))
    assert not torch.equal(first, other)


@pytest.mark.parametrize(("name", "form"), [("residual", "spatial"), ("wide", "cp")])
def test_a_factored_model_reloads_exports_and_shrinks_again(
    name, form, calibration, unseen, tmp_path
):
    original = networks.load(name)
    light, record = shrink(original, PruneConfig(macs=0.5), calibration)
    assert form in {layer.form for layer in record.layers}
    assert 0.35 < light.cost().macs / original.cost().macs <= 0.5
    save_checkpoint(light, tmp_path)
    reloaded = load_checkpoint(tmp_path, trust=True)
    assert torch.equal(reloaded.module(unseen), light.module(unseen))
    export_onnx(light, tmp_path / "model.onnx")
    assert "Gather" not in {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    lighter, _ = shrink(reloaded, PruneConfig(macs=0.8), calibration)
    save_checkpoint(lighter, tmp_path)
    assert torch.equal(load_checkpoint(tmp_path, trust=True).module(unseen), lighter.module(unseen))


def test_the_work_forecast_for_each_form_is_the_work_done():
    original = networks.load("wide")
    graph = LayerGraph(trace := Trace(original))
    space = SearchSpace(graph, coupling_in(trace), PruneConfig(macs=0.5))
    forms = {name: layer.form for name, layer in graph.layers.items()}
    assert forms == {"0.0": "rank", "2.0": "cp", "3": "spatial", "4.2": "rank"}
    for name, form in forms.items():
        original.module.set_submodule(name, Factored(original.module.get_submodule(name), form, 5))
    assert original.cost().macs == space.total(space.macs, Subnet(ranks=dict.fromkeys(forms, 5)))


def test_a_refitted_model_behaves_the_same_in_training_mode(calibration, unseen):
    light, _ = shrink(networks.load("residual"), PruneConfig(ratio=0.5), calibration)
    training = replace(light, module=deepcopy(light.module))
    for name in ("inner", "outer"):
        getattr(training.module, name).train()
    assert unexplained(light, training, unseen) < 0.2


def test_a_block_that_goes_by_two_names_is_refitted(calibration, unseen):
    original = networks.load("residual")
    original.module.alias = original.module.inner
    light, _ = shrink(original, PruneConfig(macs=0.75), calibration)
    assert light.cost().macs <= 0.75 * original.cost().macs
    assert unexplained(original, light, unseen) < 0.2


def test_photographs_that_show_nothing_give_a_finite_model(tmp_path, unseen):
    blank = photographs.textures(tmp_path, 2, SMALL)
    (blank.folder / "crops.bgr").write_bytes(bytes(2 * 16 * 16 * 3))
    light, _ = shrink(networks.load("squeeze_excite"), PruneConfig(macs=0.75), blank)
    assert light.module(unseen).isfinite().all()


def test_one_photograph_and_a_random_forward_pass_are_refused(calibration):
    with pytest.raises(PareflowError, match="at least 2"):
        shrink(networks.load("chain"), PruneConfig(ratio=0.5), replace(calibration, names=["one"]))
    with pytest.raises(PareflowError, match="cannot be run layer by layer"):
        shrink(networks.load("noisy"), PruneConfig(ratio=0.5), calibration)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": (3, 2), "stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)},
        {"kernel_size": 3, "padding": "same", "dilation": 2, "groups": 2},
        {"kernel_size": 3, "padding": 1, "padding_mode": "reflect", "groups": 4, "bias": False},
    ],
)
def test_a_layers_patches_times_its_folded_weights_are_its_output(options):
    block = networks.block(4, 8)
    block[0] = nn.Conv2d(4, 8, **options)
    model = classifier(nn.Sequential(networks.block(3, 4), block, networks.head(8)))
    network = LayerGraph(Trace(model))
    layer, run = network.layers["1.0"], ForwardPass(network, model.example(BATCH))
    rows = layer.sample_rows(torch.Generator())
    weight, offset = layer.folded()
    product = (
        layer.patches(run.before(layer.node)[layer.source], rows) @ weight.mT + offset[:, None]
    )
    expected = layer.responses(run.after(layer.end)[layer.end], rows)
    torch.testing.assert_close(product.movedim(0, 1).flatten(1), expected)
