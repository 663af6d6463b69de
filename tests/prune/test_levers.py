"""Input size, depth, heads, groups and tokens, and several budgets from one survey."""

from copy import deepcopy

import networks
import onnx
import pytest
import timm
import torch
import torchvision
from networks import Wired, block, classifier, head, unexplained
from torch import nn

from pareflow.errors import PareflowError
from pareflow.models.checkpoint import load_checkpoint, save_checkpoint
from pareflow.models.export import exported
from pareflow.models.metadata import card_in
from pareflow.models.resizing import resized
from pareflow.models.token_merging import merge_tokens
from pareflow.prune import planning
from pareflow.prune.config import PruneConfig
from pareflow.prune.scales import Scale, at_scale
from pareflow.prune.shrinking import Shrinker, shrink
from pareflow.prune.variant import make_variant


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def share(variant, original):
    return variant.cost().macs / original.cost().macs


def assert_reloads(model, folder):
    save_checkpoint(model, folder)
    again = load_checkpoint(folder, trust=True)
    assert again.card == model.card
    assert torch.equal(again.module(model.example()), model.module(model.example()))


def test_a_size_alone_needs_no_photographs_and_is_exported_with_its_preprocessing():
    original = networks.load("chain")
    small, record = shrink(original, PruneConfig(size=[8, 4]), None)
    graph = exported(small)
    assert [d.dim_value for d in graph.graph.input[0].type.tensor_type.shape.dim[1:]] == [3, 8, 4]
    preprocessing = card_in(graph, "").preprocessing
    assert (preprocessing.resize, preprocessing.crop, record.size) == (9, (8, 4), (8, 4))
    assert original.card.preprocessing.crop == (16, 16)


def test_a_budget_is_a_share_of_the_original_at_its_own_size(calibration):
    original = networks.load("chain")
    enough, record = shrink(original, PruneConfig(macs=0.3, size=8), calibration)
    assert share(enough, original) == pytest.approx(0.25, abs=0.001)
    assert all(c.width_after == c.width_before and not c.rank for c in record.layers)
    assert (
        0.1
        < share(shrink(original, PruneConfig(macs=0.2, size=8), calibration)[0], original)
        <= 0.2
    )


def test_auto_shrinks_the_input_only_of_a_network_that_does_not_mind(calibration):
    def summing(m, x):  # its scores grow with the number of pixels
        return m.scores(m.body(x).sum((2, 3)) / 50)

    def body():
        return nn.Sequential(block(3, 8, 1), block(8, 8, 1))

    averages = classifier(nn.Sequential(body(), head(8)))
    sums = classifier(Wired(summing, body=body(), scores=nn.Linear(8, networks.CLASSES)))
    variants = [
        shrink(m, PruneConfig(macs=0.3, size="auto"), calibration) for m in (averages, sums)
    ]
    assert [record.size is None for _, record in variants] == [False, True]
    assert all(share(variant, sums) <= 0.3 for variant, _ in variants)


def test_a_network_of_fixed_size_refuses_another_and_auto_leaves_it(calibration):
    original = networks.load("flattened")
    with pytest.raises(PareflowError, match="does not run at 8×8"):
        shrink(original, PruneConfig(size=8), None)
    with pytest.raises(PareflowError, match="larger than the model's own, 16×16"):
        shrink(original, PruneConfig(size=[8, 17]), None)
    assert shrink(original, PruneConfig(macs=0.7, size="auto"), calibration)[1].size is None


def test_position_embeddings_are_resampled_in_both_libraries():
    theirs = torchvision.models.VisionTransformer(16, 2, 1, 2, 8, 8, num_classes=networks.CLASSES)
    for module, name in ((networks.transformer(), "pos_embed"), (theirs, "encoder.pos_embedding")):
        embedding = module.get_parameter(name).data
        embedding[0, 0], embedding[0, 1:] = -5, torch.arange(8.0).repeat(8)[:, None]  # by column
        smaller = resized(classifier(module), (8, 8)).module.get_parameter(name)[0, :, 0]
        assert smaller[0] == -5
        columns = torch.tensor([0.5, 2.5, 4.5, 6.5]).expand(4, 4)
        torch.testing.assert_close(smaller[1:].view(4, 4), columns, atol=0.51, rtol=0)


def test_the_block_that_adds_least_is_dropped(calibration, unseen):
    def residual(gain):
        return Wired(lambda m, x: x + m.branch(x), branch=nn.Sequential(block(16, 16), last(gain)))

    def last(gain):
        layer = nn.Conv2d(16, 16, 3, padding=1)
        layer.weight.data *= gain
        return layer

    original = classifier(nn.Sequential(block(3, 16), *map(residual, (3, 0.01, 3)), head(16)))
    light, record = shrink(original, PruneConfig(macs=0.7), calibration)
    assert [c.name for c in record.layers if not c.width_after] == ["2.branch.0.0", "2.branch.1"]
    assert unexplained(original, light, unseen) < 1e-3
    _, record = shrink(original, PruneConfig(macs=0.7, drop_blocks=False), calibration)
    assert all(change.width_after for change in record.layers)


def test_the_heads_that_nothing_reads_are_removed(calibration, unseen):
    original = classifier(networks.transformer(depth=1, mlp_ratio=0.25))
    for layer in original.module.blocks.modules():
        if isinstance(layer, nn.Linear):
            layer.reset_parameters()
    original.module.blocks[0].attn.proj.weight.data[:, 8:24] = 0
    config = PruneConfig(macs=0.8, factor=False, drop_blocks=False, merge_tokens=False)
    light, _ = shrink(original, config, calibration)
    assert light.module.blocks[0].attn.num_heads == 2
    assert unexplained(original, light, unseen) < 1e-3


def test_the_groups_that_nothing_reads_are_removed(calibration, unseen):
    module = nn.Sequential(block(3, 32), block(32, 64, groups=4), block(64, 8, 1), head(8))
    module[2][0].weight.data[:, 16:48] = 0
    light, _ = shrink(original := classifier(module), PruneConfig(macs=0.52), calibration)
    grouped = light.module[1][0]
    assert (grouped.groups, grouped.in_channels, grouped.out_channels) == (2, 16, 32)
    assert unexplained(original, light, unseen) < 1e-3


@pytest.mark.parametrize("conv_mlp", [False, True])
def test_convnext_loses_the_block_that_its_layer_scale_silences(calibration, unseen, conv_mlp):
    shape = {
        "depths": (3, 1, 1, 1),
        "dims": (16, 8, 8, 8),
        "patch_size": 2,
        "output_stride": 8,
        "ls_init_value": 20.0,
    }
    module = timm.models.ConvNeXt(num_classes=networks.CLASSES, conv_mlp=conv_mlp, **shape)
    module.stages[0].blocks[1].gamma.data *= 1e-4
    light, record = shrink(original := classifier(module), PruneConfig(macs=0.65), calibration)
    assert not any(c.width_after for c in record.layers if "stages.0.blocks.1." in c.name)
    assert unexplained(original, light, unseen) < 0.05


@pytest.mark.parametrize("pool", ["token", "avg"])
def test_merging_tokens_that_are_the_same_changes_nothing(pool):
    original = classifier(networks.transformer(global_pool=pool))
    for layer in original.module.modules():
        if isinstance(layer, nn.Linear):
            layer.reset_parameters()
    original.module.pos_embed.data *= 0
    images = torch.randn(5, 3, 1, 1).repeat(1, 1, 16, 16)
    images[..., :4, :] = torch.randn(5, 3, 1, 1)  # two kinds of patch, in unequal numbers
    merged = at_scale(original, Scale((16, 16), kept_tokens=0.8))
    assert share(merged, original) < 0.8
    torch.testing.assert_close(merged.module(images), original.module(images), atol=1e-4, rtol=0)


def test_the_last_block_works_out_only_the_class_token_unless_others_may_be_read():
    whole, wrapped = networks.transformer().eval(), nn.Sequential()
    wrapped.append(deepcopy(whole))
    for each in (whole, wrapped):
        merge_tokens(each, 0.8)
    images = torch.randn(3, 3, 16, 16)
    first, every = whole.forward_features(images), wrapped[0].forward_features(images)
    assert first.shape[1] == 1 < every.shape[1]
    torch.testing.assert_close(first, every[:, :1])


def test_merging_stops_at_the_last_token():
    merged = at_scale(classifier(networks.transformer()), Scale((4, 4), kept_tokens=0.5))
    assert merged.module(merged.example()).isfinite().all()


def test_a_transformer_under_every_lever_reloads_and_exports(calibration, tmp_path):
    original = networks.load("transformer")
    light, _ = shrink(original, PruneConfig(macs=0.12, size=12, merge_tokens=False), calibration)
    assert share(light, original) <= 0.12
    merged = at_scale(light, Scale((12, 12), kept_tokens=0.6))
    assert_reloads(merged, tmp_path)
    graph = onnx.shape_inference.infer_shapes(exported(merged)).graph  # which checks its outputs
    assert "TopK" in {node.op_type for node in graph.node}
    assert not {"NonZero", "ScatterElements", "Loop", "If"} & {node.op_type for node in graph.node}


def test_one_survey_serves_every_budget_and_size(calibration, monkeypatch):
    surveys, real = [], planning.Survey
    monkeypatch.setattr(planning, "Survey", lambda *given: (surveys.append(1), real(*given))[1])
    original, goals = networks.load("residual"), [(0.7, None), (0.4, 12), (0.2, "auto")]
    shrinker = Shrinker(original, calibration, PruneConfig(macs=0.5))
    for macs, size in goals:
        variant, _ = shrinker.shrink(config := PruneConfig(macs=macs, size=size))
        assert share(variant, original) <= macs
    assert len(surveys) == 1
    alone, _ = shrink(original, config, calibration)
    torch.testing.assert_close(variant.module.state_dict(), alone.module.state_dict())


def test_a_smaller_variant_starts_from_a_larger_one(calibration, tmp_path):
    original = networks.load("residual")
    larger, _ = shrink(original, PruneConfig(macs=0.4, size=12), calibration)
    list(larger.module.head.modules())[-1].bias.data[0] += 9  # what it has learnt since
    goal = PruneConfig(macs=0.25)
    smaller, record = Shrinker(original, calibration, goal, start=larger).shrink(goal)
    assert 0.15 < share(smaller, original) <= 0.25
    assert record.size == (12, 12)
    assert smaller.module(smaller.example())[:, 0].min() > 7
    assert_reloads(smaller, tmp_path)


def test_a_budget_that_wrecks_the_model_names_what_would_not(calibration, tmp_path, caplog):
    module = nn.Sequential(block(3, 8, 1), block(8, 8, 1), head(8)).eval()
    with torch.no_grad():  # so that its answers vary, and it is sure of them
        module[2][2].weight *= 100
        module[2][2].bias -= module(torch.from_numpy(next(calibration.batches(64)))).mean(0)
    make_variant(classifier(module), PruneConfig(macs=0.15), calibration, tmp_path)
    assert "wrecks the model" in caplog.text
    assert "`--size auto` would feed it" in caplog.text
    assert "--finetune" in caplog.text
    caplog.clear()
    make_variant(classifier(module), PruneConfig(macs=0.15, size="auto"), calibration, tmp_path)
    assert "wrecks" not in caplog.text
