from copy import deepcopy
from dataclasses import replace

import networks
import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from pareflow.errors import PareflowError
from pareflow.images.preprocessing import Preprocessing
from pareflow.models.card import Card
from pareflow.models.classifier import Classifier

HALVED = {
    "chain": [8, 10, 6],
    "residual": [8, 6, 8, 6],
    "concatenated": [4, 6, 8, 6],
    "grouped": [8, 16, 4, 6],
    "concatenated_into_groups": [5, 7, 6, 6],
    "depthwise": [4, 4, 8, 6, 6],
    "squeeze_excite": [8, 4, 8, 6],
    "spatial_attention": [8, 1, 6],
    "gated": [8, 6],
    "flattened": [4, 10, 6],
    "convolutional_head": [8, 6],
    "max_pooled": [8, 6],
    "shared_layer": [6, 6, 6],
    "typed_width": [6, 8, 10, 6],
    "unknown_operator": [12, 4, 6],
}


def layers(module):
    return [layer for layer in module.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]


def widths(model):
    return [len(layer.weight) for layer in layers(model.module)]


def classifier(module, outputs=networks.CLASSES, side=16):
    return Classifier(module.eval(), Card("test", Preprocessing(side, (side, side)), outputs))


def assert_same_as_silencing_the_removed_channels(original, pruned):
    """Catches weights that were cut in the right number but at the wrong places."""
    silenced = deepcopy(original.module)
    for wide, narrow in zip(layers(silenced), layers(pruned.module), strict=True):
        kept = torch.isin(wide.bias, narrow.bias)  # a filter is known by its random bias
        assert kept.sum() == len(narrow.bias)
        wide.weight.data[~kept] = wide.bias.data[~kept] = 0
        for block in silenced.modules():
            if isinstance(block, nn.Sequential) and block[0] is wide and len(block) == 3:
                block[1].weight.data[~kept] = block[1].bias.data[~kept] = 0
    with torch.no_grad():
        torch.testing.assert_close(pruned.module(original.example()), silenced(original.example()))


@pytest.mark.parametrize("name", HALVED)
def test_half_of_every_layer_goes_and_the_rest_computes_the_same(name):
    original = networks.load(name)
    before = deepcopy(original.module.state_dict())
    pruned = networks.prune(original, 0.5)
    assert widths(pruned) == HALVED[name]
    assert_same_as_silencing_the_removed_channels(original, pruned)
    torch.testing.assert_close(original.module.state_dict(), before, rtol=0, atol=0)


def test_norms_activations_and_bare_parameters_shrink_with_their_layer():
    pruned = networks.prune(networks.load("normalised"), 0.5)
    module = pruned.module
    assert widths(pruned) == [8, 6, 6]
    assert (module.group_norm.num_channels, module.activate.num_parameters) == (8, 8)
    assert (module.layer_norm.normalized_shape, module.scale.shape) == ((8,), (6,))


@pytest.mark.parametrize(
    "activation",
    [nn.ELU(inplace=True), nn.Hardtanh(inplace=True), nn.LeakyReLU(), nn.LogSigmoid()],
    ids=str,
)
def test_channels_are_followed_through_any_activation(activation):
    module = nn.Sequential(nn.Conv2d(3, 8, 1), activation, networks.head(8)).eval()
    model = replace(networks.load("chain"), module=module)
    assert widths(networks.prune(model, 0.5)) == [4, networks.CLASSES]


def test_the_filters_of_least_l1_norm_go():
    original = networks.load("chain")
    pruned = networks.prune(original, 0.25)
    for wide, narrow in zip(layers(original.module)[:2], layers(pruned.module), strict=False):
        strongest = wide.weight.abs().sum((1, 2, 3)).topk(len(narrow.weight)).indices.sort().values
        assert torch.equal(narrow.bias, wide.bias[strongest])


def test_across_a_shortcut_both_sides_count():
    original = networks.load("residual")
    stem, outer = original.module.stem[0], original.module.outer[0]
    stem.weight.data[:4] *= 100
    outer.weight.data[12:] *= 100
    kept = networks.prune(original, 0.5).module.stem[0].bias
    assert torch.equal(kept, stem.bias[[0, 1, 2, 3, 12, 13, 14, 15]])


@pytest.mark.parametrize(
    ("name", "least", "expected"),
    [("chain", 2, [2, 2, 6]), ("chain", 18, [16, 18, 6]), ("grouped", 5, [8, 8, 6, 6])],
)
def test_no_layer_goes_below_min_channels(name, least, expected):
    assert widths(networks.prune(networks.load(name), 0.99, least)) == expected


def test_layers_that_cannot_shrink_are_listed(caplog):
    networks.prune(networks.load("typed_width"), 0.5)
    assert caplog.messages[-1].endswith("cannot be shrunk: second.0")


def test_a_model_that_cannot_shrink_at_all_is_an_error():
    def wiring(m, x):
        return m.head(m.stem(x).roll(1, dims=1))

    rigid = networks.Wired(wiring, stem=networks.block(3, 8), head=networks.head(8))
    with pytest.raises(PareflowError, match="No layer of test can lose channels"):
        networks.prune(classifier(rigid), 0.5)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    groups=st.integers(1, 4),
    per_group=st.integers(2, 7),
    split=st.floats(0.1, 0.9),
    ratio=st.floats(0.05, 0.95),
    least=st.integers(1, 4),
)
def test_any_concatenation_into_any_groups(groups, per_group, split, ratio, least):
    def wiring(m, x):
        joined = torch.cat([m.left(x), m.right(x)], dim=1)
        return m.head(m.last(joined + m.mix(joined)))

    width = groups * per_group
    left = min(max(round(width * split), 1), width - 1)
    torch.manual_seed(0)
    original = classifier(
        networks.Wired(
            wiring,
            left=networks.block(3, left),
            right=networks.block(3, width - left),
            mix=networks.block(width, width, groups=groups),
            last=networks.block(width, 20),
            head=networks.head(20),
        )
    )
    pruned = networks.prune(original, ratio, least)
    assert_same_as_silencing_the_removed_channels(original, pruned)
    for before, after in zip(widths(original), widths(pruned), strict=True):
        assert min(before, least) <= after <= before
    assert abs(widths(pruned)[3] - max(20 * (1 - ratio), least)) <= 0.5 + 1e-9


@pytest.mark.parametrize("name", ["resnet18", "mobilenetv3_small_100", "resnext50_32x4d"])
def test_real_architectures_lose_half_of_every_layer(name):
    original = classifier(timm.create_model(name), outputs=1000, side=32)
    assert widths(networks.prune(original, 0.5)) == [w // 2 for w in widths(original)[:-1]] + [1000]
