"""The fast forms that fine-tuning runs in compute what the plain ones do."""

from copy import deepcopy

import networks
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from pareflow.prune.finetuning.depthwise import Depthwise
from pareflow.prune.finetuning.lessons import Lesson
from pareflow.prune.finetuning.network import FoldedNetwork
from pareflow.prune.finetuning.rate import suggested_rate
from pareflow.prune.finetuning.soap import Soap
from pareflow.tasks.classification import Classification


def pairs(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(kernel=pairs(1, 7), stride=pairs(1, 3), padding=pairs(0, 3), size=pairs(7, 12))
def test_depthwise_gradients_are_pytorchs(kernel, stride, padding, size):
    torch.manual_seed(0)
    shapes = (3, 5, *size), (5, 1, *kernel), (5,)
    tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
    ours, theirs = (
        Depthwise.apply(*tensors, stride, padding),
        torch.conv2d(*tensors, stride, padding, 1, 5),
    )
    upstream = torch.randn_like(theirs)
    actual, expected = (torch.autograd.grad(each, tensors, upstream) for each in (ours, theirs))
    torch.testing.assert_close((ours, *actual), (theirs, *expected), atol=1e-4, rtol=1e-4)


MODELS = {
    name: lambda name=name: networks.load(name)
    for name in ("residual", "depthwise", "grouped", "typed_width", "normalised")
} | {
    "strided": lambda: networks.classifier(
        nn.Sequential(networks.block(3, 3), nn.Conv2d(3, 6, 1, (2, 3), (1, 0)), networks.head(6))
    )
}


@pytest.mark.parametrize("name", MODELS)
def test_the_folded_network_has_the_modules_outputs_and_gradients(name):
    model = MODELS[name]()
    images, parameters = model.example(7), list(model.module.parameters())
    ours, theirs = FoldedNetwork(model, 4)(images), model.module(images)
    actual, expected = (torch.autograd.grad(y.square().sum(), parameters) for y in (ours, theirs))
    torch.testing.assert_close((ours, *actual), (theirs, *expected), atol=1e-4, rtol=1e-3)


def test_the_suggested_rate_is_in_proportion_to_the_students_error():
    model = networks.load("residual")
    student, images = FoldedNetwork(model, 8), model.example(8)
    with torch.no_grad():
        answers, before = student(images), deepcopy(model.module.state_dict())
    loss, noise = Classification().distillation_loss(answers), torch.randn_like(answers)
    rates = [
        suggested_rate(student, [Lesson(images, answers + error * noise, None)], loss)
        for error in (0, 0.01, 0.02)
    ]
    assert rates[1] > 0
    assert rates == pytest.approx([0, rates[1], 2 * rates[1]], rel=0.05)
    torch.testing.assert_close(model.module.state_dict(), before, rtol=0, atol=0)


def test_soap_solves_an_ill_conditioned_problem_that_adam_does_not():
    torch.manual_seed(0)
    mixing = torch.logspace(0, -1.5, 24)[:, None] * torch.linalg.qr(torch.randn(24, 24)).Q
    target, start = torch.randn(2, 48, 24)
    soap, adam = nn.Parameter(start.clone()), nn.Parameter(start.clone())
    ours, plain = Soap([soap]), torch.optim.Adam([adam])
    for step in range(250):
        inputs = torch.randn(256, 24) @ mixing
        sum((inputs @ (weight - target).T).square().mean() for weight in (soap, adam)).backward()
        plain.param_groups[0]["lr"] = rate = 0.4 * (1 - step / 250)
        ours.step(rate), plain.step(), ours.zero_grad(), plain.zero_grad()
    assert (soap - target).norm() < (adam - target).norm() / 10
