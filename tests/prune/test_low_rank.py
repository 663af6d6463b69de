import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from pareflow.models.factored import Factored
from pareflow.prune.elimination import elimination_order
from pareflow.prune.layer import as_kernel
from pareflow.prune.low_rank import LowRank
from pareflow.prune.polyadic import Polyadic, Terms
from pareflow.prune.regression import Factoring
from pareflow.prune.sensitivity import Moments

pair = lambda low, high: st.tuples(st.integers(low, high), st.integers(low, high))  # noqa: E731


def covariance(size):
    mixing = torch.randn(size, size) * torch.logspace(0, -1, size)
    return mixing @ mixing.T + 0.01 * torch.eye(size)


def error(change, patches, importance):
    return float((importance @ change @ patches @ change.T).trace())


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(["rank", "spatial", "cp"]), pair(1, 4), pair(1, 3), pair(0, 2), pair(1, 2))
def test_the_factors_compute_what_their_product_does(form, kernel, stride, padding, dilation):
    torch.manual_seed(0)
    layer = nn.Conv2d(5, 7, kernel, stride, padding, dilation)
    weight = layer.weight.detach().movedim(1, -1).flatten(1)
    factoring = Factoring(form, 3, covariance(7))
    decomposition = factoring.decomposition(kernel, covariance(weight.shape[1]))
    factors, factored = decomposition.fit(weight, 3, None), Factored(layer, form, 3)
    for parameter, factor in zip(factored.weights(), factors, strict=True):
        parameter.data = as_kernel(factor, parameter.shape)
    factored.second.bias = layer.bias
    layer.weight.data = as_kernel(decomposition.product(factors), layer.weight.shape)
    images = torch.randn(2, 5, 11, 13)
    torch.testing.assert_close(factored(images), layer(images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shape", [(12, 20), (20, 12)])
def test_one_tap_reaches_the_eckart_young_bound_that_it_predicts(shape):
    torch.manual_seed(0)
    weight, patches, importance = torch.randn(shape), covariance(shape[1]), covariance(shape[0])
    low_rank = LowRank("rank", (1, 1), patches, importance)
    whitened = torch.linalg.cholesky(importance).T @ weight @ torch.linalg.cholesky(patches)
    bound = float(torch.linalg.svdvals(whitened)[4:].square().sum())
    change = low_rank.product(low_rank.fit(weight, 4)) - weight
    assert error(change, patches, importance) == pytest.approx(bound, rel=1e-2)
    assert float(low_rank.spectrum(weight)[1][4:].sum()) == pytest.approx(bound, rel=1e-2)


def test_each_spatial_fit_improves_on_the_last():
    torch.manual_seed(0)
    weight, patches, importance = torch.randn(8, 54), covariance(54), covariance(8)
    low_rank = LowRank("spatial", (3, 3), patches, importance)
    factors, errors = low_rank.complete(low_rank.spectrum(weight)[0][:6], weight), []
    for _ in range(4):
        errors.append(error(low_rank.product(factors) - weight, patches, importance))
        factors = low_rank.fit(weight, 6, factors)
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < 0.9 * errors[0]


def test_int8_between_two_factors_loses_far_less_than_in_the_whitened_basis():
    torch.manual_seed(0)
    spreads = 0.7 ** torch.arange(24.0)
    patches, weight = torch.randn(4000, 24) * spreads, torch.randn(32, 24)
    low_rank = LowRank("rank", (1, 1), patches.T.cov(), torch.eye(32))

    def rounding_error(factors):
        between = patches @ factors.first.T
        step = between.abs().max() / 127
        return (((between / step).round() * step - between) @ factors.second[:, 0].T).square().sum()

    whitened = low_rank.complete(low_rank.spectrum(weight)[0][:16], weight)
    balanced = low_rank.fit(weight, 16)
    torch.testing.assert_close(*map(low_rank.product, (balanced, whitened)), atol=1e-3, rtol=0)
    assert rounding_error(balanced) < rounding_error(whitened) / 2.5


@pytest.mark.parametrize("form", ["rank", "spatial"])
def test_two_factors_of_a_dead_layer_are_zero(form):
    low_rank = LowRank(form, (3, 3), 1e-12 * torch.eye(36), 1e-12 * torch.eye(4))
    assert not low_rank.product(low_rank.fit(torch.zeros(4, 36), 3)).any()


def test_cp_finds_more_terms_than_the_layer_has_channels():
    torch.manual_seed(0)
    patches, importance = covariance(9 * 16), covariance(16)
    polyadic = Polyadic((3, 3), patches, importance)
    weight = polyadic.product(Terms(torch.randn(20, 16), torch.randn(20, 9), torch.randn(16, 20)))
    change = polyadic.product(polyadic.fit(weight, 24)) - weight
    assert error(change, patches, importance) < 1e-3 * error(weight, patches, importance)


def test_cp_terms_do_not_cancel_each_other():
    """This weight is the limit of two terms that grow without bound."""
    weight = torch.zeros(2, 2, 2)
    weight[0, 0, 1] = weight[0, 1, 0] = weight[1, 0, 0] = 1
    polyadic, terms = Polyadic((2, 1), torch.eye(4), torch.eye(2)), None
    for _ in range(60):
        terms = polyadic.fit(weight.flatten(1), 2, terms)
    sizes = terms.first.norm(dim=1) * terms.depthwise.norm(dim=1) * terms.second.norm(dim=0)
    assert sizes.max() < 3
    assert (polyadic.product(terms) - weight.flatten(1)).norm() < 0.15


def test_cp_of_a_dead_layer_is_zero():
    polyadic = Polyadic((3, 3), 1e-12 * torch.eye(36), 1e-12 * torch.eye(4))
    assert not polyadic.product(polyadic.fit(torch.zeros(4, 36), 6)).any()


def test_a_copied_channel_goes_first_but_not_with_its_twin():
    torch.manual_seed(0)
    values = torch.randn(5000, 6) * torch.tensor([9, 1, 2, 3, 4, 1])
    values[:, 5] = values[:, 0]
    order, errors = elimination_order([Moments(values.T.cov(), torch.eye(6))], limit=3, unit=1)
    assert order[0] in (0, 5)
    assert order[1:].tolist() == [1, 2]
    assert errors.diff().tolist() == pytest.approx([1, 4], rel=0.15)
