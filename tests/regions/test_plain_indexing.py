"""`x[j]`, `index_add` and an `edge_index` fuse under `ef.fused`, and its Python runs once for all graphs."""

import pytest
import torch

import edgefuse as ef
from tests.acceleration.test_random_indexing import EDGES, NODES, Program, outcome_or_error
from tests.support.oracle import assert_agree, outcome

pyg = pytest.importorskip("torch_geometric.utils")
pytestmark = pytest.mark.backends("cpu", "gpu")


def gated(x, pairs):
    j, i = pairs
    return torch.zeros_like(x).index_add_(0, i, x[j] * (x[j] + x[i]).sigmoid())


def attention(x, pairs):
    weights = pyg.softmax((x[pairs[0]] * x[pairs[1]]).sum(1, keepdim=True), pairs[1], num_nodes=x.size(0))
    return pyg.scatter(weights * x.index_select(0, pairs[0]), pairs[1], dim_size=x.size(0))


def to_both_ends(x, pairs):
    m = (x[pairs[0]] - x[pairs[1]]).tanh()
    return x.index_add(0, pairs[0], m).index_add(0, pairs[1], -m)


class Layer(ef.MessagePassing):
    def forward(self, x, pairs):
        return self.propagate(pairs, x=x).tanh()

    def message(self, x_i, x_j):
        return x_j * (x_i + x_j).sigmoid()


@pytest.mark.parametrize("function", [gated, attention, to_both_ends, Layer(aggr="mean").forward])
def test_one_region_for_any_graph(function):
    fused = ef.fused(function)
    for nodes, edges in ((5, 20), (9, 31), (9, 31)):
        x, pairs = torch.randn(nodes, 4, requires_grad=True), torch.randint(nodes, (2, edges))
        with ef.explain() as report:
            actual = outcome(lambda: fused(x, pairs), [x])  # noqa: B023
        with ef.eager():
            assert_agree(actual, outcome(lambda: function(x, pairs), [x]))  # noqa: B023
        assert report.fused and "python" not in [event.kind for event in report.events], str(report)


def test_ids_are_checked_on_every_call():
    fused, x, pairs = ef.fused(gated), torch.randn(5, 4, device="cpu"), torch.randint(5, (2, 20), device="cpu")
    fused(x, pairs)
    pairs[0, 3] = -1
    assert_agree([fused(x, pairs)], [gated(x, pairs)])
    for side, bad in ((0, 5), (1, -1)):
        (wrong := pairs.clone())[side, 0] = bad
        with pytest.raises((IndexError, RuntimeError), match=r"out of (range|bounds)"):
            fused(x, wrong)
    assert not fused(x, pairs[:, :0]).any()


def test_indices_that_were_equal_by_chance():
    fused, x = ef.fused(gated), torch.randn(5, 4)
    for pairs in (torch.randint(5, (1, 20)).repeat(2, 1), torch.randint(5, (2, 20))):
        assert_agree([fused(x, pairs)], [gated(x, pairs)])


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.cases(300, sample=10)
def test_random_programs(seed, monkeypatch):
    # Its choices follow from its seed, so a replay is right.
    monkeypatch.setattr("edgefuse.engine.regions.surroundings._Search.run", lambda self, roots: watch(self))
    torch.manual_seed(seed)
    width = (2, 5, 8, 20)[seed % 4]
    model = Program(seed, width).double()

    def watch(search):
        search._found.tensors.update({id(x): x for x in model.parameters()})

    forward = ef.fused(model.forward)
    for _ in range(2):
        x, e = (torch.randn(rows, width, dtype=torch.float64, requires_grad=True) for rows in (NODES, EDGES))
        inputs = x, e, torch.randint(NODES - 1, (2, EDGES)), torch.randint(NODES, (EDGES,))
        vars(model).pop("forward", None)
        expected = outcome_or_error(model, inputs, seed % 3 > 0)
        model.forward = forward
        with ef.explain() as report:
            actual = outcome_or_error(model, inputs, seed % 3 > 0)
        if isinstance(expected, type):
            assert actual is expected
        else:
            assert_agree(actual, expected)
            reasons = [event.detail for event in report.events if "on every call" in event.detail]
            assert all("writes in place" in reason or "calls grad" in reason for reason in reasons)
