"""Layers for typed graphs, containers, and what DGL can't be the oracle for."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import edgefuse as ef
from tests.compat.layer_cases import LAYERS

RELATIONS = {
    ("user", "knows", "user"): ([0, 1, 2], [1, 2, 1]),
    ("user", "likes", "film"): ([0, 1, 2], [0, 0, 1]),
    ("film", "cites", "film"): ([], []),
    ("film", "suits", "user"): ([0, 1], [2, 0]),
}


def rows(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize(
    "aggregate", ["sum", "mean", "max", "min", "stack", lambda found, ntype: found[-1] * len(ntype)]
)
def test_hetero_graph_conv(dgl, with_gradients, aggregate):
    def layer(library):
        keys = ["knows", "cites", "suits", ("user", "likes", "film")]
        return library.nn.HeteroGraphConv({key: library.nn.SAGEConv(4, 4, "mean") for key in keys}, aggregate).double()

    ours, theirs, h = layer(ef), layer(dgl), {"user": rows(3, 4), "film": rows(2, 4)}
    ours.load_state_dict(theirs.state_dict())
    options = {"mod_args": {"knows": (rows(3),)}, "mod_kwargs": {"likes": {"edge_weight": rows(3)}}}
    block = (
        {etype: ends for etype, ends in RELATIONS.items() if etype[2] == "film"},
        {"user": 3, "film": 2},
        {"film": 2},
    )
    for make, inputs in [
        (lambda library: library.heterograph(RELATIONS), h),
        (lambda library: library.heterograph(RELATIONS), ({"user": h["user"]}, h)),
        (lambda library: library.create_block(*block), (h, {"film": h["film"]})),
    ]:
        results = ours(make(ef), inputs, **options), theirs(make(dgl), inputs, **options)
        assert_close(*({ntype: with_gradients(x, h.values()) for ntype, x in out.items()} for out in results))


def test_modules_by_key(compare):
    compare("HeteroLinear", {"in_size": {"a": 4, ("a", "b"): 2}, "out_size": 3}, (None, None), {("a", "b"): rows(5, 2)})
    arguments = {"num_embeddings": {"a": 4, ("a", "b"): 2}, "embedding_dim": 3}
    compare("HeteroEmbedding", arguments, (None, None), {"a": torch.tensor([3, 0])})
    assert list(ef.nn.HeteroEmbedding(**arguments).weight) == ["a", ("a", "b")]


def test_sequential(g):
    first, second, h = ef.nn.GraphConv(4, 4), ef.nn.GraphConv(4, 4), torch.randn(12, 4)
    both, back = ef.nn.Sequential(first, second), ef.reverse(g)
    assert_close(both(g, h), second(g, first(g, h)))
    assert_close(both([g, back], h), second(back, first(g, h)))


def test_graphs_from_points(dgl):
    x = torch.rand(12, 2)
    for name, size, options in (
        ("KNNGraph", 3, {}),
        ("SegmentedKNNGraph", 2, {"segs": [5, 7]}),
        ("RadiusGraph", 0.3, {}),
    ):
        graphs = [getattr(library.nn, name)(size)(x, **options) for library in (ef, dgl)]
        ours, theirs = (sorted(torch.stack(g.edges(), 1).tolist()) for g in graphs)
        assert ours == theirs


@pytest.mark.parametrize("name", ["RelGraphConv", "HGTConv", "EGATConv", "GMMConv", "GCN2Conv", "SGConv", "TAGConv"])
def test_first_weights_are_spread_as_in_dgl(dgl, name):
    sizes = {"RelGraphConv": (60, 80, 30, "basis", 20), "HGTConv": (60, 40, 2, 30, 20), "GMMConv": (60, 80, 30, 40)}
    arguments = {**sizes, "EGATConv": (60, 50, 40, 30, 20)}.get(name, (60, 400))
    ours, theirs = (getattr(library.nn, name)(*arguments).state_dict() for library in (ef, dgl))
    assert_close(*({key: x.square().mean().sqrt() for key, x in s.items()} for s in (ours, theirs)), rtol=0.15, atol=0)


@pytest.mark.parametrize("name", [name for name in LAYERS if name.endswith("Conv") and name != "HeteroGraphConv"])
def test_a_graph_without_edges(name):
    arguments, inputs = LAYERS[name]
    inputs = [x[:0] if len(x) == 43 else x for x in inputs]
    with ef.eager():
        outs = getattr(ef.nn, name)(*arguments(ef)).eval()(ef.graph(([], []), num_nodes=12), *inputs)
    out = outs[0] if isinstance(outs, tuple) else outs
    assert len(out) == 12 and out.isfinite().all()


@pytest.mark.parametrize("name", ["EGNNConv", "GatedGCNConv", "PNAConv", "AtomicConv"])
def test_a_block_gives_the_first_rows_of_the_whole_graph(endpoints, name):
    arguments, inputs = LAYERS[name]
    edges, layer = (endpoints[0], endpoints[1] % 7), getattr(ef.nn, name)(*arguments(ef)).eval()
    with ef.eager():
        part, whole = (layer(g, *inputs) for g in (ef.create_block(edges, 12, 7), ef.graph(edges, num_nodes=12)))
    part, whole = (out[0] if isinstance(out, tuple) else out for out in (part, whole))
    assert_close(part, whole[:7])


def test_pna_moments(g, endpoints):
    layer, h = ef.nn.PNAConv(1, 1, ["moment3", "moment4"], ["identity"], 1.0).double(), rows(12, 1)
    tower, (u, v), seen = layer.towers[0], endpoints, []
    tower.batchnorm.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    layer(g, h)
    m = tower.M(torch.cat([h[u], h[v]], 1))[v == 5]
    third, fourth = (((m - m.mean()) ** n).mean(0) for n in (3, 4))
    summary = torch.cat([h[5], third.sign() * third.abs() ** (1 / 3), fourth ** (1 / 4)])
    assert_close(seen[0][5], tower.U(summary) / 12**0.5)


def test_egnn_has_finite_gradients_on_self_loops(g):
    x = rows(12, 3)
    h, moved = ef.nn.EGNNConv(4, 5, 3).double()(g, rows(12, 4), x)
    assert torch.autograd.grad(h.sum() + moved.sum(), x)[0].isfinite().all()


def test_edge_conv_with_another_kind_of_norm(g):
    layer, h = ef.nn.EdgeConv(4, 3, batch_norm=True).double(), rows(12, 4)
    other = copy.deepcopy(layer)
    other.bn = nn.Sequential(other.bn)
    assert_close([other(g, h), other.eval()(g, h)], [layer(g, h), layer.eval()(g, h)])


def test_edge_types_that_change_in_place_are_noticed(g):
    layer, h, types = ef.nn.RelGraphConv(4, 6, 5).double(), rows(12, 4), torch.randint(5, (43,))
    with torch.inference_mode():
        layer(g, h, types)
    layer(g, h, types).sum().backward()
    types.numpy()[:20] = 0
    assert_close(layer(g, h, types), layer(copy.deepcopy(g), h, types.tolist()))


def test_bad_input_is_refused(g, endpoints):
    h, cached = torch.ones(12, 4), ef.nn.SGConv(4, 4, cached=True)
    cached(g, h)
    for call, message in [
        (lambda: ef.nn.EdgeWeightNorm()(g, torch.zeros(43)), "must be positive"),
        (lambda: cached(ef.create_block(endpoints, 12, 11), h), "can't take a block"),
        (lambda: ef.nn.SGConv(4, 4)(ef.create_block(endpoints, 12, 11), h), "a block only from a sampler"),
        (lambda: ef.nn.RelGraphConv(4, 4, 2)(g, h, torch.full((43,), 2)), "edge type id 2 is out of range"),
        (lambda: ef.nn.TypedLinear(4, 4, 2)(h, [0]), "a type for each of the 12 rows"),
        (lambda: ef.nn.TypedLinear(4, 4, 2, "bdd", 3), "num_bases=3 must divide"),
        (lambda: ef.nn.Sequential(nn.Identity())([g, g], h), "a graph for each of the 1 modules"),
    ]:
        with pytest.raises(ef.DGLError, match=message):
            call()
