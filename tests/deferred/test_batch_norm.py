"""Batch normalisation of a deferred value, in training."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import edgefuse as ef
from edgefuse.engine.deferred import batch_norm

pytestmark = pytest.mark.sampled

MESSAGES = {
    "sum": lambda u, v, linear: u + v,
    "far from zero": lambda u, v, linear: u * v + 1e4,
    "product on the nodes": lambda u, v, linear: linear(torch.cat([u, v], 1)),
    "product on the edges": lambda u, v, linear: linear(torch.cat([v, u - v], 1)),
    "edge state": lambda u, v, linear: u + v * torch.linspace(0, 1, u.numel()).view(u.shape),
    "several axes": lambda u, v, linear: u[:, :, None] * v[:, None, :3],
}
OPTIONS = [{"affine": False, "momentum": None}, {"track_running_stats": False}]


@pytest.fixture(autouse=True)
def as_on_a_large_graph(monkeypatch):
    monkeypatch.setattr(batch_norm, "FEW_ELEMENTS", 0)


def assert_trains_alike(g, message, norm, wrap=lambda step, x: step(x)):
    model, x = nn.ModuleList([nn.Linear(8, 4), norm]).double(), torch.randn(g.num_nodes(), 4).double().requires_grad_()

    def outcome(linear, norm):
        def step(x):
            return ef.aggregate(g, norm(message(ef.source(g, x), ef.target(g, x), linear)).tanh())

        inputs = [x, linear.weight, *norm.parameters()]
        out = wrap(step, x) * wrap(step, x + 1)
        slopes = torch.autograd.grad(out.sin().sum(), inputs, create_graph=True, materialize_grads=True)
        second = torch.autograd.grad(slopes[0].square().sum(), inputs, materialize_grads=True)
        return out, slopes, second, norm.state_dict()

    with ef.eager():
        expected = outcome(*copy.deepcopy(model))
    with ef.explain() as report:
        assert_close(outcome(*model), expected)
    return report


@pytest.mark.parametrize("message", MESSAGES.values(), ids=MESSAGES)
@pytest.mark.backends("cpu", "gpu")
def test_values_two_derivatives_and_running_statistics(g, message):
    report = assert_trains_alike(g, message, nn.BatchNorm1d(4))
    assert report.fused, str(report)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_options(g, options):
    assert assert_trains_alike(g, MESSAGES["sum"], nn.BatchNorm1d(4, **options)).fused


def test_under_a_checkpoint(g):
    def wrap(step, x):
        return checkpoint(step, x, use_reentrant=False)

    assert_trains_alike(g, MESSAGES["product on the edges"], nn.BatchNorm1d(4, track_running_stats=False), wrap)


def test_one_module_serves_the_nodes_and_then_the_edges(g):
    norm, x = nn.BatchNorm1d(4), torch.randn(g.num_nodes(), 4, requires_grad=True)
    ef.aggregate(g, norm(ef.source(g, norm(x)))).square().sum().backward()
    assert norm.num_batches_tracked == 2 and x.grad.isfinite().all()


def test_errors_are_pytorchs_and_leave_the_statistics_alone(g):
    norm = nn.BatchNorm1d(4)
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        norm(ef.source(ef.graph(([0], [1])), torch.ones(2, 4)))
    with pytest.raises(RuntimeError, match="should contain 3 elements"):
        norm(ef.source(g, torch.ones(g.num_nodes(), 3)))
    with pytest.raises(ValueError, match="both be None or neither"):
        F.batch_norm(ef.source(g, torch.ones(g.num_nodes(), 4)), norm.running_mean, None, training=True)
    assert not norm.running_mean.any()
