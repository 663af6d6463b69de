"""Tiny classifiers, each with one way of coupling channels. `networks:NAME` is a model source."""

from functools import cache

import torch
from torch import nn

from pareflow.images.preprocessing import Preprocessing
from pareflow.models.card import Card
from pareflow.models.classifier import Classifier
from pareflow.models.loading import load_model
from pareflow.prune.config import PruneConfig
from pareflow.prune.shrinking import shrink

CLASSES = 6
PREPROCESSING = {"resize": 18, "crop": 16}


def load(name, **options):
    return load_model(f"networks:{name}", preprocessing=PREPROCESSING, **options)


def classifier(module, side=16):
    preprocessing = Preprocessing(side * 9 // 8, (side, side))
    return Classifier(module.eval(), Card("test", preprocessing, CLASSES))


@torch.no_grad()
def unexplained(original, changed, images):
    """The share of the variance in the original's scores that the changed model misses."""
    wanted = original.module(images)
    return float((changed.module(images) - wanted).square().mean() / wanted.var(0).mean())


def transformer(**options):
    import timm

    shape = {"img_size": 16, "patch_size": 2, "embed_dim": 32, "depth": 4, "num_heads": 4}
    return timm.models.VisionTransformer(num_classes=CLASSES, **shape | options)


def prune(model, ratio, min_channels=2):
    """By plain L1."""
    return shrink(model, PruneConfig(ratio=ratio, repair="none", min_channels=min_channels), None)[
        0
    ]


def block(inputs, outputs, kernel=3, groups=1):
    norm = nn.BatchNorm2d(outputs)
    for statistic in (norm.weight.data, norm.running_var):
        statistic.uniform_(0.5, 1.5)
    for statistic in (norm.bias.data, norm.running_mean):
        statistic.uniform_(-0.1, 0.3)
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups)
    return nn.Sequential(convolution, norm, nn.LeakyReLU(0.2))


def head(inputs):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, CLASSES))


def wide():
    """Its second layer is wide enough for the `cp` form, and its third has a stride."""
    strided = nn.Conv2d(128, 128, 3, stride=2)
    return nn.Sequential(block(3, 128), nn.MaxPool2d(4), block(128, 128), strided, head(128))


class Wired(nn.Module):
    """Named layers, and a function that connects them."""

    def __init__(self, wiring, **layers):
        super().__init__()
        self.wiring = wiring
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.wiring(self, x)


def chain():
    return nn.Sequential(block(3, 16), block(16, 20), head(20))


def residual():
    def wiring(m, x):
        x = m.stem(x)
        return m.head(x + m.outer(m.inner(x)))

    return Wired(wiring, stem=block(3, 16), inner=block(16, 12), outer=block(12, 16), head=head(16))


def concatenated():
    def wiring(m, x):
        left = m.left(x)
        return m.head(m.mix(torch.cat([x, left, m.right(left), left], dim=1)))

    return Wired(wiring, left=block(3, 8), right=block(8, 12), mix=block(31, 16), head=head(16))


def grouped():
    return nn.Sequential(block(3, 16), block(16, 32, groups=4), block(32, 8, groups=2), head(8))


def concatenated_into_groups():
    def wiring(m, x):
        return m.head(m.mix(torch.cat([m.left(x), m.right(x)], dim=1)))

    return Wired(
        wiring, left=block(3, 10), right=block(3, 14), mix=block(24, 12, groups=3), head=head(12)
    )


def depthwise():
    return nn.Sequential(
        block(3, 8), block(8, 8, groups=8), block(8, 16, groups=8), block(16, 12, 1), head(12)
    )


def squeeze_excite():
    def wiring(m, x):
        x = m.stem(x)
        gate = m.excite(m.squeeze(x.mean((2, 3))).relu()).sigmoid()
        return m.head(x * gate.view(x.shape[0], -1, 1, 1))

    return Wired(
        wiring, stem=block(3, 16), squeeze=nn.Linear(16, 8), excite=nn.Linear(8, 16), head=head(16)
    )


def spatial_attention():
    def wiring(m, x):
        x = m.stem(x)
        return m.head(x * m.attend(x).sigmoid())

    return Wired(wiring, stem=block(3, 16), attend=nn.Conv2d(16, 1, 1), head=head(16))


def gated():
    def wiring(m, x):
        value, gate = m.stem(x).chunk(2, dim=1)
        return m.head(value * gate.sigmoid())

    return Wired(wiring, stem=block(3, 16), head=head(8))


def flattened():
    return nn.Sequential(
        block(3, 8),
        nn.MaxPool2d(4),
        nn.Flatten(),
        nn.Linear(128, 20),
        nn.ReLU(),
        nn.Linear(20, CLASSES),
    )


def max_pooled():
    return nn.Sequential(
        block(3, 16), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(16, CLASSES)
    )


def one_output():
    return nn.Sequential(chain(), nn.Linear(CLASSES, 1))


@cache
def kept_between_calls():
    return chain()


def convolutional_head():
    return nn.Sequential(
        block(3, 16), nn.Conv2d(16, CLASSES, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )


def shared_layer():
    def wiring(m, x):
        return m.head(m.twice(m.twice(m.stem(x))))

    return Wired(wiring, stem=block(3, 12), twice=block(12, 12), head=head(12))


def normalised():
    def wiring(m, x):
        x = m.activate(m.group_norm(m.stem(x))).permute(0, 2, 3, 1)
        return m.head((m.mix(m.layer_norm(x)) * m.scale).permute(0, 3, 1, 2))

    return Wired(
        wiring,
        stem=nn.Conv2d(3, 16, 3),
        group_norm=nn.GroupNorm(4, 16),
        activate=nn.PReLU(16),
        layer_norm=nn.LayerNorm(16),
        mix=nn.Linear(16, 12),
        scale=nn.Parameter(torch.rand(12)),
        head=head(12),
    )


def typed_width():
    def wiring(m, x):
        return m.head(m.hidden(m.pool(m.second(m.first(x))).view(-1, 32)).relu())

    return Wired(
        wiring,
        first=block(3, 12),
        second=block(12, 8),
        pool=nn.MaxPool2d(8),
        hidden=nn.Linear(32, 20),
        head=nn.Linear(20, CLASSES),
    )


def unknown_operator():
    def wiring(m, x):
        return m.head(m.second(m.first(x).roll(1, dims=1)))

    return Wired(wiring, first=block(3, 12), second=block(12, 8), head=head(8))


def noisy():
    return Wired(lambda m, x: m.net(x) + torch.rand(x.shape[0], CLASSES), net=chain())


def several_outputs():
    return Wired(lambda m, x: (m.net(x), x), net=chain())
