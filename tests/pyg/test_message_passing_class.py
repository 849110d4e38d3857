"""`ef.MessagePassing`, feature by feature, against the same class on PyG's base."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef

pyg = pytest.importorskip("torch_geometric")

FLOWS = ["source_to_target", "target_to_source"]


@pytest.fixture
def edges(endpoints):
    return torch.stack(endpoints)


@pytest.fixture
def x():
    return torch.randn(12, 5, dtype=torch.float64, requires_grad=True)


class Difference:
    def message(self, x_i, x_j, weight=None):
        return (x_j - 0.5 * x_i).tanh() * (weight.view(-1, 1) if torch.is_tensor(weight) else 1)


class Layer(Difference, ef.MessagePassing):
    def forward(self, x, edges):
        return self.propagate(edges, x=x)


def both(methods, *args, **kwargs):
    """Ours and PyG's. Naming PyG's `propagate` keeps it from generating one out of a `forward` that isn't there."""
    theirs = {"propagate": lambda self, *a, **k: pyg.nn.MessagePassing.propagate(self, *a, **k)}
    theirs["edge_updater"] = lambda self, *a, **k: pyg.nn.MessagePassing.edge_updater(self, *a, **k)
    return (
        type("Ours", (methods, ef.MessagePassing), {})(*args, **kwargs),
        type("Theirs", (methods, pyg.nn.MessagePassing), theirs)(*args, **kwargs),
    )


@pytest.mark.parametrize("flow", FLOWS)
@pytest.mark.parametrize("aggr", ["add", "sum", "mean", "max", "min", "mul", "var", "std", "softmax", ["min", "sum"]])
def test_aggregations(aggr, flow, x, edges, with_gradients):
    weight = torch.randn(edges.shape[1], dtype=torch.float64, requires_grad=True)
    ours, theirs = (layer.propagate(edges, x=x, weight=weight) for layer in both(Difference, aggr, flow=flow))
    assert_close(with_gradients(ours, [x, weight]), with_gradients(theirs, [x, weight]))


@pytest.mark.parametrize(
    ("aggr", "options"),
    [
        ("softmax", {"t": 0.3, "semi_grad": True}),
        ("softmax", {"t": 2.0, "learn": True, "channels": 5}),
        ("powermean", {}),
        ("powermean", {"p": 2.5, "learn": True, "clamp_max": 0.8}),
        (["mean", "softmax"], {"aggrs_kwargs": [{}, {"learn": True}], "mode": "max"}),
        (["sum", "min"], {"mode": "mean"}),
        (["sum", "min"], {"mode": "proj", "mode_kwargs": {"in_channels": 5, "out_channels": 3}}),
    ],
)
def test_aggr_kwargs(aggr, options, x, edges, with_gradients):
    ours, theirs = (layer.double() for layer in both(Difference, aggr, aggr_kwargs=options))
    ours.reset_parameters()
    if options.get("mode") == "proj":
        ours.load_state_dict(theirs.state_dict())
    assert_close(ours.state_dict(), theirs.state_dict())
    with ef.explain() as report:
        assert_close(*(with_gradients(each.propagate(edges, x=x), [x, *each.parameters()]) for each in (ours, theirs)))
    assert report.fused


def test_aggregation_modules_are_registered_and_reset(x, edges):
    ours, theirs = both(Difference, ["mean", pyg.nn.aggr.SoftmaxAggregation(t=2.0, learn=True)])
    assert list(ours.state_dict()) == list(theirs.state_dict()) == ["aggr_module.aggrs.1.t"]
    assert_close(ours.propagate(edges, x=x), theirs.propagate(edges, x=x))
    torch.nn.init.zeros_(*ours.parameters())
    ours.reset_parameters()
    assert next(ours.parameters()) == 2


@pytest.mark.parametrize(("shape", "node_dim"), [((12, 2, 3), 0), ((12, 2, 3), -3), ((2, 12, 3), -2), ((3, 12), 1)])
def test_node_dim(shape, node_dim, edges, with_gradients):
    x = torch.randn(shape, requires_grad=True)
    ours, theirs = (layer.propagate(edges, x=x) for layer in both(Difference, "mean", node_dim=node_dim))
    assert_close(with_gradients(ours, [x]), with_gradients(theirs, [x]))


@pytest.mark.parametrize("flow", FLOWS)
def test_pairs(flow, x, edges, with_gradients):
    other = torch.randn(15, 5, dtype=torch.float64, requires_grad=True)
    ours, theirs = (layer.propagate(edges, x=(x, other)) for layer in both(Difference, flow=flow))
    assert_close(with_gradients(ours, [x, other]), with_gradients(theirs, [x, other]))


@pytest.mark.parametrize("size", [None, (12, 20), (None, 20), (12, None)])
def test_size(size, x, edges):
    ours, theirs = (layer.propagate(edges, size, x=(x, None)) for layer in both(type("Plain", (), {})))
    assert_close(ours, theirs)


def test_node_counts_that_no_feature_tells(x, edges):
    class OnEdges:
        def message(self, e):
            return e

    class OnTargets:
        def message(self, x_i):
            return x_i

    e = torch.randn(edges.shape[1], 2)
    assert_close(*(layer.propagate(edges, e=e) for layer in both(OnEdges)))
    many_sources = edges * torch.tensor([[9], [1]])
    assert_close(*(layer.propagate(many_sources, x=(None, x)) for layer in both(OnTargets)))


class Spy:
    def message(self, x_j, edge_index, edge_index_i, edge_index_j, index, ptr, size, size_i, size_j, dim_size):
        self.seen = edge_index, edge_index_i, edge_index_j, index, ptr, size, size_i, size_j, dim_size
        return x_j


@pytest.mark.parametrize("as_graph", [False, True])
@pytest.mark.parametrize("flow", FLOWS)
def test_supplied_arguments(flow, as_graph, x, edges):
    ours, theirs = both(Spy, flow=flow)
    pair = (x, torch.randn(15, 5))
    graph = ef.create_block(tuple(edges), num_src_nodes=12, num_dst_nodes=15)
    assert_close(ours.propagate(graph if as_graph else edges, x=pair), theirs.propagate(edges, x=pair))
    assert_close(ours.seen, theirs.seen)


def test_a_graphs_ids_cannot_be_changed_through_the_arguments(g, x):
    layer, _ = both(Spy)
    expected = layer.propagate(g, x=x)
    for ids in layer.seen[:4]:
        ids.fill_(10**6)
    with ef.eager():
        assert_close(layer.propagate(g, x=x), expected)


def test_overridden_methods(x, edges, with_gradients):
    class Custom(Difference):
        def aggregate(self, inputs, index, dim_size, gain):
            return gain * super().aggregate(inputs, index, dim_size=dim_size)

        def update(self, reduced, x, shift):
            return reduced * x + shift

    ours, theirs = (layer.propagate(edges, x=x, gain=3.0, shift=1.0) for layer in both(Custom, "mean"))
    assert_close(with_gradients(ours, [x]), with_gradients(theirs, [x]))


def test_overridden_propagate(x, edges):
    class Twice(Layer):
        def propagate(self, edge_index, size=None, **kwargs):
            return super().propagate(edge_index, size, x=super().propagate(edge_index, size, **kwargs))

    assert_close(Twice()(x, edges), Layer()(Layer()(x, edges), edges))


def test_edge_updater_fuses_into_propagate(x, edges, with_gradients):
    class Attention(Difference):
        def edge_update(self, x_i, x_j, index, ptr, size_i):
            return self.softmax((x_i * x_j).sum(-1), index, ptr, size_i)

    def attend(layer, softmax):
        layer.softmax = softmax
        return layer.propagate(edges, x=x, weight=layer.edge_updater(edges, x=x))

    ours, theirs = both(Attention)
    with ef.explain() as report:
        result = attend(ours, ef.utils.softmax)
    assert [event.kind for event in report.events] == ["forward"]
    assert_close(with_gradients(result, [x]), with_gradients(attend(theirs, pyg.utils.softmax), [x]))


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_sparse_adjacency_supplies_its_values(layout, x, with_gradients):
    class Weighted(ef.MessagePassing):
        def message(self, x_j, edge_weight):
            return edge_weight[:, None] * x_j

    dense = torch.randn(7, 12, dtype=torch.float64).relu()
    result = Weighted().propagate(dense.to_sparse(layout=layout), x=(x, None))
    assert_close(with_gradients(result, [x]), with_gradients(dense @ x, [x]))


def test_message_and_aggregate_runs_only_for_a_sparse_adjacency(x):
    class Product(ef.MessagePassing):
        def message_and_aggregate(self, adj_t, x):
            return -(adj_t @ x)

        def update(self, reduced):
            return reduced + 1

    dense = (torch.rand(12, 12) < 0.3).double()
    assert_close(Product().propagate(dense.to_sparse_csr(), x=x), 1 - dense @ x)
    assert_close(Product().propagate(dense.T.nonzero().T, x=x), 1 + dense @ x)


def test_other_forms_of_edge_index(x, edges):
    expected = Layer()(x, edges)
    for form in (edges.int(), edges.T.contiguous().T, pyg.EdgeIndex(edges, sparse_size=(12, 12))):
        assert_close(Layer()(x, form), expected)
    assert_close(Layer()(x, edges[:, :0]), torch.zeros_like(x))


def test_copies_and_transforms(x, edges):
    layer = Layer(["mean", "sum"])
    expected = layer(x, edges)
    for twin in (
        copy.deepcopy(layer),
        pickle.loads(pickle.dumps(layer)),
        torch.compile(layer, backend="eager"),
        torch.compile(layer, backend="eager", fullgraph=True),
        torch.export.export(layer, (x, edges)).module(),
    ):
        assert_close(twin(x, edges), expected)
    assert_close(torch.func.vmap(layer, (0, None))(x[None], edges)[0], expected)
    assert torch.autograd.gradgradcheck(lambda x: layer(x, edges), [x], fast_mode=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, e: Layer("median"), ValueError, "aggr must be one of .* got 'median'"),
        (lambda x, e: Layer([]), ValueError, "at least one"),
        (lambda x, e: Layer(3), TypeError, "got 3"),
        (lambda x, e: Layer(None)(x, e), ValueError, "override aggregate"),
        (lambda x, e: Layer(flow="up"), ValueError, "flow must be one of .* got 'up'"),
        (lambda x, e: Layer(aggr_kwargs={"t": 2}), ValueError, "pass a configured module"),
        (lambda x, e: Layer()(x, e.float()), TypeError, "integers, but it is torch.float32"),
        (lambda x, e: Layer()(x, e.T), ValueError, r"\[2, edges\], got \[43, 2\]"),
        (lambda x, e: Layer()(x, e.tolist()), TypeError, "got list"),
        (lambda x, e: Layer()(x, e - 1), ValueError, "source id -1"),
        (lambda x, e: Layer()(x[:10], e), ValueError, r"id 10, .* \[0, 10\)"),
        (lambda x, e: Layer()((x, x, x), e), ValueError, "has 3 entries"),
        (lambda x, e: Layer()(x, ef.graph(tuple(e), num_nodes=13)), ValueError, "expected 13 nodes"),
        (lambda x, e: Layer().propagate(ef.graph(tuple(e), num_nodes=12), (12, 9), x=x), ValueError, r"is \(12, 9\)"),
        (lambda x, e: Layer().propagate(e, (12, 20), x=x), ValueError, r"shape \[12, 5\], but expected 20"),
        (lambda x, e: Layer().propagate(e, h=x), TypeError, "takes 'x_i', so expected 'x' among"),
        (lambda x, e: Layer().edge_updater(e), NotImplementedError, "override edge_update"),
        (lambda x, e: Layer(flow=FLOWS[1])(x, torch.eye(12).to_sparse()), ValueError, "transpose it"),
    ],
)
def test_bad_input(call, error, message, x, edges):
    with pytest.raises(error, match=message):
        call(x, edges)
