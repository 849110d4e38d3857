"""What is finite in PyTorch is finite here, though the rewrites sum first and scale after."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.engine.execution import distinct_rows
from tests.support.oracle import gradients

pytestmark = pytest.mark.sampled

DEGREE, WIDTH, HUGE = 40, 12, 1e38


@pytest.fixture
def graph():
    """Node 0 hears from all, and all hear from node 1."""
    nodes = torch.arange(DEGREE)
    return ef.graph((torch.cat([nodes, torch.ones_like(nodes)]), torch.cat([torch.zeros_like(nodes), nodes])))


def filled(value, *shape):
    return (value * (1 + torch.rand(shape) / 4)).requires_grad_()


def agrees(step, inputs, cotangent=1.0):
    def run(create_graph):
        result = step()
        return [
            result,
            *torch.autograd.grad(result, inputs, torch.full_like(result, cotangent), create_graph=create_graph),
        ]

    with ef.eager():
        expected = run(False)
    assert all(x.isfinite().all() for x in expected)
    for create_graph in (False, True):
        with ef.explain() as report:
            actual = run(create_graph)
        assert report.fused, str(report)
        for ours, theirs in zip(actual, expected, strict=True):
            assert_close(ours, theirs, rtol=1e-3, atol=1e-3 * theirs.abs().max().item())


def test_a_weighted_mean_of_huge_rows(graph):
    x, scores = filled(HUGE, DEGREE, WIDTH), filled(1, DEGREE, 1)
    agrees(
        lambda: ef.aggregate(graph, ef.edge_softmax(graph, ef.source(graph, scores)) * ef.source(graph, x)),
        [x, scores],
        1e-3,
    )


def test_a_small_weight_on_huge_messages(graph):
    e, weight = filled(HUGE, 2 * DEGREE, WIDTH), filled(1e-10, WIDTH, WIDTH)
    x = torch.ones(DEGREE, 1)
    agrees(lambda: ef.aggregate(graph, F.linear(ef.source(graph, x) * e, weight)), [e, weight], 1e-5)


def test_an_edge_network_whose_outer_products_overflow(graph):
    x, code, weight = filled(1e20, DEGREE, WIDTH), filled(1e20, 2 * DEGREE, 3), filled(1e-20, WIDTH * WIDTH, 3)

    def step():
        matrices = F.linear(ef.source(graph, torch.ones(DEGREE, 1)) * code, weight).view(-1, WIDTH, WIDTH)
        return ef.aggregate(graph, torch.bmm(matrices, ef.source(graph, x).unsqueeze(2)))

    agrees(step, [x, code], 1e-5)


def test_huge_gradients_through_work_that_moved_to_the_nodes(graph):
    x = filled(-40, DEGREE, WIDTH)
    agrees(lambda: ef.aggregate(graph, ef.source(graph, x).exp()), [x], HUGE)


def test_a_small_gradient_of_a_gate_on_huge_rows(graph):
    x, y = filled(HUGE, DEGREE, WIDTH).detach(), filled(1e-3, DEGREE, WIDTH)
    gates = torch.ones(2 * DEGREE, 1)
    agrees(lambda: ef.aggregate(graph, (ef.target(graph, y) * gates).sin() * ef.source(graph, x)), [y], 1e-5)


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_one_type_of_edge_whose_network_overflows(graph, reduce, monkeypatch):
    monkeypatch.setattr(distinct_rows, "LEAST_WORK", 0)
    x, first, second = torch.randn(DEGREE, 16, requires_grad=True), torch.rand(16, 3) + 1, torch.randn(16, 16)
    types = torch.eye(3)[torch.arange(2 * DEGREE) % 2]
    types[7, 2] = 1000

    def message(source, target, e):
        return torch.where(types[:, 2:] == 0, F.linear(F.linear(e, first).exp(), second), 0) * source

    agrees(lambda: ef.nn.EdgeMessage(message, reduce)(graph, x, types), [x])


def test_an_infinite_row_spoils_only_the_elements_that_it_does_in_pytorch(graph):
    x, weight = torch.ones(DEGREE, WIDTH), torch.randn(WIDTH, WIDTH)
    x[2, 0], x[3, 1] = math.inf, 5
    results = []
    for mode in (ef.eager, ef.explain):
        with mode():
            results.append(ef.aggregate(graph, F.linear(ef.source(graph, x) * ef.target(graph, x), weight)))
    assert_close(*results, equal_nan=True, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "size"), [(lambda m: m.std(1), 1e25), (lambda m: torch.std_mean(m, 1)[1], HUGE), (F.mish, HUGE)]
)
def test_functions_whose_steps_overflow(call, size):
    loops, x = ef.graph(([0, 1], [0, 1])), filled(size, 2, WIDTH)
    agrees(lambda: ef.aggregate(loops, call(ef.source(loops, x))), [x], 1 if call is not F.mish else 10)


def test_finite_results_are_computed_once(graph):
    x, scores = filled(1, DEGREE, WIDTH), filled(1, DEGREE, 1)
    with ef.explain() as report:
        gradients([ef.aggregate(graph, ef.edge_softmax(graph, ef.source(graph, scores)) * ef.source(graph, x))], [x])
    assert [event.kind for event in report.events] == ["forward", "backward"]
