"""A value with several uses is stored if that is quicker, and backward does only the work that is asked for."""

import pytest
import torch

import edgefuse as ef
from tests.support.oracle import check


def forward_kernels(report):
    return [event for event in report.events if event.kind == "forward"]


@pytest.mark.parametrize(("inputs", "is_stored"), [(4, False), (64, True)])
def test_a_value_that_is_built_on_is_stored_if_it_is_costly(g, inputs, is_stored):
    linear, x = torch.nn.Linear(inputs, 16), torch.randn(12, inputs, requires_grad=True)

    def twice():
        m = linear(ef.source(g, x) * ef.target(g, x))
        return ef.aggregate(g, m), ef.aggregate(g, m.relu())

    assert len(forward_kernels(check(twice, [x, linear.weight]))) == 2 + is_stored  # and `check` finds no fallback


def test_only_the_slice_that_is_read_is_computed(g):
    e, x = torch.randn(g.num_edges(), 4, requires_grad=True), torch.randn(12, 8, requires_grad=True)
    linear = torch.nn.Linear(4, 64)

    def step():
        return ef.aggregate(g, linear(e * ef.source(g, x)[:, :4]).tanh()[:, 8:16] * ef.source(g, x))

    with torch.no_grad():
        linear.weight[16:] = torch.nan  # a product with these rows would leave NaN in the gradient for e
    step().sum().backward()
    assert e.grad.isfinite().all() and not linear.weight.grad[16:].any()


def test_gradients_that_nobody_asks_for_are_not_computed(g):
    linear, x = torch.nn.Linear(16, 16), torch.randn(12, 16, requires_grad=True)

    def operations(inputs):
        result = ef.aggregate(g, linear(ef.source(g, x) * ef.target(g, x)).tanh()).sum()
        with ef.explain() as report:
            torch.autograd.grad(result, inputs)
        return sum(event.operations for event in report.events)

    assert operations([x]) < operations([x, linear.weight, linear.bias])


@pytest.mark.parametrize(("cache", "is_stored"), [(8_000, True), (1_000, False), (100_000, False)])
def test_a_product_of_an_edge_state_is_stored_if_it_fits_the_cache(g, monkeypatch, cache, is_stored):
    monkeypatch.setattr("edgefuse.engine.backends.cpu.STORED_BYTES", cache)
    linear, x, e = torch.nn.Linear(8, 8), torch.randn(12, 8, requires_grad=True), torch.randn(g.num_edges(), 8)
    check(lambda: ef.aggregate(g, linear(ef.source(g, x) + e).tanh()), [x, linear.weight])
    assert (type(linear(ef.source(g, x) + e)) is torch.Tensor) == is_stored
