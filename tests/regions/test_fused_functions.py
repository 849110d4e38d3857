"""`ef.fused` gives plain PyTorch's results, and runs its Python once."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import edgefuse as ef
import edgefuse.function as fn
from edgefuse.engine.regions.native import NativePlan
from tests.support.oracle import as_list, assert_agree, assert_own_memory, check, gradients, outcome

pytestmark = pytest.mark.backends("cpu", "gpu")
WIDTH = 6


def batch_of(*sizes):
    return ef.batch([ef.graph(tuple(torch.randint(nodes, (2, 2 * nodes + 1))), num_nodes=nodes) for nodes in sizes])


def inputs_on(g):
    return [
        torch.randn(rows, WIDTH, dtype=torch.float64, requires_grad=True) for rows in (g.num_nodes(), g.num_edges())
    ]


def gate(g, x, e, net):
    return ef.aggregate(g, (ef.source(g, x) + ef.target(g, x) * e).sigmoid() * ef.source(g, x), "mean")


def two_hops(g, x, e, net):
    h = net.first(ef.aggregate(g, ef.source(g, x) * e)).tanh() + x
    return net.second(ef.aggregate(g, ef.source(g, h) - ef.target(g, h), "max")), h


def attention(g, x, e, net):
    z = net.first(x).view(x.shape[0], 2, -1)
    weights = ef.edge_softmax(g, (ef.source(g, z) * ef.target(g, z)).sum(-1, keepdim=True))
    return ef.aggregate(g, weights * ef.source(g, z)).flatten(1), weights


def edge_state(g, x, e, net):
    for _ in range(3):
        e = F.silu(net.first(e + ef.source(g, x) * ef.target(g, x)))
        x = net.cell(ef.aggregate(g, e), x)
    return net.norm(x), e


def readout_and_back(g, x, e, net):
    pooled = ef.mean_nodes(g, net.first(x).relu()) + ef.sum_edges(g, e)
    return ef.max_nodes(g, x * ef.broadcast_nodes(g, net.second(pooled)))


def normalised(g, x, e, net):
    messages = net.edge_norm(ef.source(g, x) * e).relu()
    return net.node_norm(net.first(ef.aggregate(g, messages))).tanh()


def with_fields(g, x, e, net):
    with g.local_scope():
        g.ndata["x"], g.edata["e"] = x, e
        g.apply_edges(fn.u_dot_v("x", "x", "s"))
        g.update_all(lambda edges: {"m": edges.src["x"] * edges.data["e"] * edges.data["s"]}, fn.sum("m", "h"))
        return g.ndata["h"] / g.in_degrees().clamp(min=1).unsqueeze(1)


def with_sizes(g, x, e, net):
    h = torch.zeros(g.num_nodes(), WIDTH, dtype=x.dtype) + ef.aggregate(g, e) / g.num_edges()
    return h * x.shape[0] ** -0.5, x.new_ones(g.batch_size, 1)


def with_calls_that_dont_fuse(g, x, e, net):
    h = ef.aggregate(g, ef.source(g, x)).cumsum(1)
    h = ef.aggregate(g, ef.source(g, h - h.mean(0)) * e) @ (net.first.weight + 1).T
    h[:, 0] = 2
    return torch.stack([h, x]).sum(0), h.sum()


def in_place(g, x, e, net):
    h = net.first(x)
    m = ef.source(g, h)
    h += 1
    m *= e
    with torch.no_grad():
        scale = ef.aggregate(g, m).abs() + 1
    return F.relu(ef.aggregate(g, m) + h, inplace=True) / scale


def both_directions(g, x, e, net):
    return ef.aggregate(g.topology.reversed(), ef.target(g, x) * e) + ef.aggregate(g, ef.source(g, x) * e)


FUNCTIONS = [gate, two_hops, attention, edge_state, readout_and_back, normalised, with_fields, with_sizes]
FUNCTIONS += [with_calls_that_dont_fuse, in_place, both_directions]
each_function = pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)


class Net(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.second, self.cell = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH), nn.GRUCell(WIDTH, WIDTH)
        self.norm, self.edge_norm, self.node_norm = nn.LayerNorm(WIDTH), nn.BatchNorm1d(WIDTH), nn.BatchNorm1d(WIDTH)
        self.function, self.runs = function, 0
        self.double()

    @ef.fused
    def forward(self, g, x, e):
        self.runs += 1
        return self.function(g, x, e, self)


@each_function
def test_python_runs_once_for_all_graphs(function):
    net = Net(function)
    plain = copy.deepcopy(net)
    for sizes in [(7, 9), (6,), (3, 20, 1, 5), (6, 6, 6, 6, 6, 6)]:
        g = batch_of(*sizes)
        x, e = inputs_on(g)
        with ef.eager():
            expected = outcome(lambda: plain(g, x, e), [x, e, *plain.parameters()])  # noqa: B023
        with ef.explain() as report:
            actual = outcome(lambda: net(g, x, e), [x, e, *net.parameters()])  # noqa: B023
        assert_agree(actual, expected)
        assert_own_memory(actual[: len(as_list(plain.function(g, x, e, copy.deepcopy(plain))))], [x, e])
        assert_close(net.state_dict(), plain.state_dict())
        assert report.fused and net.runs == 1, str(report)


@each_function
def test_second_derivatives(function):
    net, g = Net(function), batch_of(7, 9)
    x, e = inputs_on(g)
    inputs = [x, e, *net.parameters()]
    check(lambda: tuple(gradients(as_list(net(g, x, e)), [x, e], create_graph=True)), inputs)


@each_function
def test_evaluation_and_inference(function):
    net, g = Net(function).eval(), batch_of(7, 9)
    x, e = inputs_on(g)
    check(lambda: net(g, x, e), [x, e, *net.parameters()])
    with torch.inference_mode():
        check(lambda: net(g, x, e), [])


@each_function
def test_step_by_step_as_on_large_graphs(function, monkeypatch, backend):
    monkeypatch.setattr(backend, "STORED_BYTES", 0)
    monkeypatch.setattr(NativePlan, "suits", lambda plan, topologies: False)
    net, g = Net(function), batch_of(7, 9)
    x, e = inputs_on(g)
    check(lambda: net(g, x, e), [x, e, *net.parameters()])


@pytest.mark.backends("cpu")
def test_several_steps_are_one_call_and_one_node_of_autograd():
    net, g = Net(lambda *args: edge_state(*args)[0]), batch_of(7, 9)
    inputs = inputs_on(g)
    with ef.explain() as report:
        x = net(g, *inputs)
        x.sum().backward()
    assert all(node.name().endswith("AccumulateGrad") for node, _ in x.grad_fn.next_functions)
    assert [event.kind for event in report.events] == ["forward", "backward"]


@pytest.mark.parametrize("function", [two_hops, attention, edge_state])
def test_the_gradient_at_one_result_has_the_path_through_another(function):
    net, g = Net(function), batch_of(7, 9)
    inputs = inputs_on(g)

    def gradient():
        last, earlier = net(g, *inputs)
        return torch.autograd.grad(last.sin().sum() + earlier.square().sum(), earlier)

    with ef.eager():
        expected = gradient()
    assert_close(gradient(), expected)


@pytest.mark.parametrize("is_large", [False, True])
def test_a_residual_in_place(is_large, monkeypatch):
    monkeypatch.setattr(NativePlan, "suits", lambda plan, topologies: not is_large)
    g, layer = batch_of(7, 9), ef.nn.GINConv(nn.Linear(WIDTH, WIDTH)).double()
    x, _ = inputs_on(g)

    def residual():
        h = x * 1
        h += layer(g, h)
        return h

    check(residual, [x, *layer.parameters()])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        gradients([residual()], [x], create_graph=True)


def test_a_line_graph_beside_its_graph():
    @ef.fused
    def triplets(g, lines, x, angles):
        bonds = (ef.source(g, x) - ef.target(g, x)).sin()
        bonds = bonds + ef.aggregate(lines, ef.source(lines, bonds) * angles)
        return ef.aggregate(g, bonds)

    for nodes in (8, 13):
        g = batch_of(nodes)
        lines = g.line_graph()
        x, angles = inputs_on(g)[0], inputs_on(lines)[1]
        check(lambda: triplets(g, lines, x, angles), [x, angles])  # noqa: B023


def test_typed_graphs(backend):
    @ef.fused
    def both(g):
        with g.local_scope():
            g.multi_update_all({etype: (fn.copy_u("h", "m"), fn.sum("m", "out")) for etype in g.etypes}, "sum")
            return g.nodes["item"].data["out"]

    for users in (3, 5):
        g = ef.heterograph({("user", "buys", "item"): ([0, users - 1], [1, 1]), ("item", "near", "item"): ([0], [1])})
        g.ndata["h"] = h = {ntype: torch.randn(g.num_nodes(ntype), 2, requires_grad=True) for ntype in g.ntypes}
        report = check(lambda: both(g), list(h.values()))  # noqa: B023
        launches = 1 if backend.PLANS_FOR_THE_GRAPH else 2  # a GPU launches each relation's step by itself
        assert [event.kind for event in report.events] == ["forward"] * launches + ["backward"] * launches


def test_fields_that_it_sets_or_deletes_are_kept():
    @ef.fused
    def step(g):
        g.update_all(fn.copy_u("h", "m"), fn.sum("m", "h"))
        g.ndata.pop("old", None)

    g = ef.graph(([0, 1], [1, 2]))
    g.ndata["h"], g.ndata["old"] = torch.tensor([1.0, 2.0, 4.0]), torch.zeros(3)
    for expected in ([0, 1, 2], [0, 0, 1], [0, 0, 0]):
        step(g)
        assert g.ndata["h"].tolist() == expected and "old" not in g.ndata


def test_dropout_draws_anew_and_backward_has_the_same_mask():
    step = ef.fused(lambda g, x: ef.aggregate(g, ef.source(g, F.dropout(x, 0.5))))
    g, x = ef.graph((torch.arange(500), torch.arange(500))), torch.ones(500, 8, requires_grad=True)
    results = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        results.append(step(g, x))
        assert_close(torch.autograd.grad(results[-1].sum(), x)[0], results[-1].detach())
    assert torch.equal(*results[:2]) and not torch.equal(*results[1:]) and 0.9 < results[0].mean() < 1.1


@pytest.mark.parametrize("reentrant", [False, True])
def test_inside_a_checkpoint(reentrant):
    net, g = Net(two_hops), batch_of(7, 9)
    x, e = inputs_on(g)
    checkpoint(net, g, x, e, use_reentrant=reentrant)[0].sum().backward()
    assert_close([x.grad, e.grad], torch.autograd.grad(net(g, x, e)[0].sum(), [x, e]))


@pytest.mark.backends("cpu")
def test_batched_gradients_and_transforms():
    net, g = Net(two_hops), batch_of(3)
    x, e = inputs_on(g)
    with ef.eager():
        expected = torch.autograd.functional.jacobian(lambda x: net(g, x, e)[0], x)
    assert_close(torch.autograd.functional.jacobian(lambda x: net(g, x, e)[0], x, vectorize=True), expected)
    assert_close(torch.func.jacrev(lambda x: net(g, x, e)[0])(x), expected)


@pytest.mark.backends("cpu")
def test_a_sum_that_overflows_is_taken_as_it_was_written():
    @ef.fused
    def mean(g, x, scores):
        return ef.aggregate(g, ef.edge_softmax(g, ef.source(g, scores)) * ef.source(g, x))

    g, x, scores = ef.graph((range(9), [0] * 9)), torch.full((9, 2), 1e38, requires_grad=True), torch.zeros(9, 1)
    check(lambda: mean(g, x, scores), [x])


def test_graphs_without_edges_or_nodes():
    net = Net(two_hops)
    for g in (batch_of(5), ef.graph(([], []), num_nodes=4), ef.graph(([], []))):
        x, e = inputs_on(g)
        check(lambda: net(g, x, e), [x, e, *net.parameters()])  # noqa: B023


def test_errors_are_the_functions_own():
    net, g = Net(gate), batch_of(7)
    x, e = inputs_on(g)
    net(g, x, e)
    with pytest.raises(ValueError, match="expected 7 rows"):
        net(g, x[:5], e)
    with pytest.raises(RuntimeError, match="must match"):
        net(g, x, e[:5])


def test_training_on_forces_repeats_no_product_of_the_forward_pass(g):
    filters = nn.Sequential(nn.Linear(12, 16), nn.SiLU(), nn.Linear(16, 16)).double()

    def energy(g, h, positions):
        lengths = (ef.source(g, positions) - ef.target(g, positions)).square().sum(1, keepdim=True)
        return ef.aggregate(g, filters((lengths * frequencies).cos()) * ef.source(g, h)).tanh()

    def gradients(function):
        energies = function(g, h, positions)
        with ef.explain() as report:
            (forces,) = torch.autograd.grad(energies.sum(), positions, create_graph=True)
        loss = energies.square().sum() + forces.square().sum()
        return torch.autograd.grad(loss, [positions, *filters.parameters()]), str(report)

    frequencies, h = torch.rand(12).double(), torch.randn(12, 16).double()
    positions = torch.randn(12, 3).double().requires_grad_()
    found, report = gradients(ef.fused(energy))
    assert report.count("a matrix product") == 2  # one for each Linear's input
    with ef.eager():
        torch.testing.assert_close(found, gradients(energy)[0])
