import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.graphs.readouts import membership
from tests.support.small_graphs import assert_sorted_forms_are_true, small_graphs

REDUCTIONS = {
    "sum": lambda get, g: get("sum")(g, "x"),
    "weighted mean": lambda get, g: get("mean")(g, "x", "w"),
    "weighted max": lambda get, g: get("max")(g, "x", "w"),
    "min": lambda get, g: get("readout")(g, "x", op="min"),
}
READOUTS = REDUCTIONS | {
    "softmax": lambda get, g: get("softmax")(g, "x"),
    "broadcast": lambda get, g: get("broadcast")(g, get("sum")(g, "x")),
}
kinds = pytest.mark.parametrize("kind", ["nodes", "edges"])
readouts = pytest.mark.parametrize("readout", READOUTS.values(), ids=READOUTS)


def functions(library, kind):
    return lambda name: getattr(library, f"{name}_{kind}")


def inputs(g):
    return [data[name].requires_grad_() for data in (g.ndata, g.edata) for name in data]


@kinds
@readouts
def test_values_and_gradients_agree_with_dgl(dgl, with_gradients, kind, readout):
    def outcome(library):
        g = library.batch([g for g in small_graphs(1, library) if g.num_edges()])
        leaves = inputs(g)
        return with_gradients(readout(functions(library, kind), g), leaves)

    assert_close(outcome(ef), outcome(dgl))


@kinds
@pytest.mark.parametrize("readout", REDUCTIONS.values(), ids=REDUCTIONS)
def test_a_reduction_is_one_kernel(kind, readout):
    with ef.explain() as report:
        readout(functions(ef, kind), ef.batch(small_graphs()))
    assert (report.fused, report.kernels()) == (True, 1)


@kinds
@readouts
@pytest.mark.cases(30, sample=2)
def test_the_rest_of_the_batch_makes_no_difference(kind, readout, seed):
    graphs, get = small_graphs(seed), functions(ef, kind)
    assert_close(readout(get, ef.batch(graphs)), torch.cat([readout(get, g) for g in graphs]))


@kinds
@pytest.mark.parametrize("name", READOUTS)
@pytest.mark.cases(30, sample=2)
def test_the_order_of_nodes_and_edges_makes_no_difference(kind, name, seed):
    graphs, get = small_graphs(seed), functions(ef, kind)
    g = ef.batch(graphs)
    owners = membership(g, kind).targets
    order = (owners + torch.rand(len(owners)).double()).argsort()
    shuffled = g.subgraph(order) if kind == "nodes" else g.edge_subgraph(order, relabel_nodes=False)
    expected = READOUTS[name](get, g)
    assert_close(READOUTS[name](get, shuffled), expected if name in REDUCTIONS else expected[order])


@kinds
@pytest.mark.parametrize("readout", REDUCTIONS.values(), ids=REDUCTIONS)
def test_an_empty_graph_has_a_row_of_zeros(kind, readout):
    g = ef.batch(small_graphs())
    result, empty = readout(functions(ef, kind), g), getattr(g, f"batch_num_{kind}")() == 0
    assert result.shape == (7, 3)
    assert torch.equal((result == 0).all(1), empty)


@readouts
def test_second_derivatives(readout):
    g = ef.batch(small_graphs(count=4))

    def function(x, w):
        g.ndata.update(x=x, w=w)
        return readout(functions(ef, "nodes"), g)

    assert torch.autograd.gradgradcheck(function, inputs(g)[:2], fast_mode=True)


def test_a_weight_for_each_row_stays_with_its_row():
    g, x, w = ef.graph(([], []), num_nodes=3), torch.randn(3, 3), torch.randn(3)
    assert_close(ef.sum_nodes(g, x, w), w[None] @ x)


def test_a_deferred_edge_value_can_be_read_out():
    g = ef.batch(small_graphs())
    x = g.ndata["x"]
    for readout in (ef.sum_edges, ef.softmax_edges):
        assert_close(readout(g, ef.source(g, x).sin()), readout(g, x[g.edges()[0]].sin()))


def test_a_lone_graphs_row_needs_no_axis(g):
    assert_close(ef.broadcast_nodes(g, torch.arange(3.0)), torch.arange(3.0).expand(12, 3))


@kinds
def test_membership_is_kept_and_sorted(kind):
    g = ef.batch(small_graphs())
    assert membership(g, kind) is membership(g, kind)
    assert_sorted_forms_are_true(membership(g, kind))
    assert_sorted_forms_are_true(membership(g, kind).reversed())


def test_attention_over_members_is_one_kernel():
    g = ef.batch(small_graphs())
    m, x, w = membership(g), g.ndata["x"], g.ndata["w"]
    with ef.explain() as report:
        result = ef.aggregate(m, ef.edge_softmax(m, ef.source(m, w)) * ef.source(m, x))
    assert report.kernels() == 1
    assert_close(result, ef.sum_nodes(g, x, ef.softmax_nodes(g, w)))


def attend(g, x):
    return ef.sum_nodes(g, x, ef.softmax_nodes(g, x * ef.broadcast_nodes(g, ef.mean_nodes(g, x))))


def test_training_can_follow_inference_on_one_batch(with_gradients):
    g, fresh = ef.batch(small_graphs()), ef.batch(small_graphs())
    x = inputs(g)[0]
    with torch.inference_mode():
        attend(g, x)
    assert_close(with_gradients(attend(g, x), [x]), with_gradients(attend(fresh, x), [x]))


@pytest.mark.parametrize("fullgraph", [False, True])
def test_readouts_can_be_compiled(fullgraph):
    compiled = torch.compile(attend, backend="eager", fullgraph=fullgraph)
    for g in (ef.batch(small_graphs(0)), ef.batch(small_graphs(1))):
        assert_close(compiled(g, g.ndata["x"]), attend(g, g.ndata["x"]))


def test_a_readout_exports_for_any_number_of_nodes():
    class Model(torch.nn.Module):
        def forward(self, x, ids):
            return attend(ef.graph((ids, ids), num_nodes=x.shape[0]), x)

    ids, x = torch.tensor([0, 1]), torch.randn(9, 3)
    program = torch.export.export(Model(), (x[:5], ids), dynamic_shapes=({0: torch.export.Dim("nodes")}, None))
    assert_close(program.module()(x, ids), Model()(x, ids))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: ef.sum_nodes(g, "h"), KeyError, "no node field 'h'"),
        (lambda g: ef.sum_edges(g, torch.ones(1)), ValueError, "one per edge"),
        (lambda g: ef.readout_nodes(g, "x", op="median"), ValueError, "unknown reducer 'median'"),
        (lambda g: ef.broadcast_nodes(g, torch.ones(3, 2)), ValueError, "expected 7 rows, one per graph"),
        (lambda g: ef.softmax_nodes(g, g.nodes()), TypeError, "floating-point"),
        (lambda g: membership(g, "graphs"), ValueError, "of must be one of"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(ef.batch(small_graphs()))


def test_the_kernels_that_a_gpu_uses_agree(monkeypatch, with_gradients):
    g = ef.batch(small_graphs())
    x = inputs(g)[0]
    expected = with_gradients(attend(g, x), [x])
    monkeypatch.setattr("edgefuse.graphs.readouts._is_faster_plain", lambda *_: False)
    assert_close(with_gradients(attend(g, x), [x]), expected)
