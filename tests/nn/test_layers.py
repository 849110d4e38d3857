import inspect

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.nn import GATConv, GatedGraphConv, GraphConv, NNConv, SAGEConv


def rows(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("norm", ["both", "left", "right", "none"])
@pytest.mark.parametrize(("in_feats", "out_feats"), [(5, 3), (3, 5)])
@pytest.mark.parametrize("weighted", [False, True])
def test_graph_conv(compare, g, dgl_g, norm, in_feats, out_feats, weighted):
    arguments = {"in_feats": in_feats, "out_feats": out_feats, "norm": norm}
    compare("GraphConv", arguments, (g, dgl_g), rows(12, in_feats), edge_weight=rows(43) if weighted else None)


@pytest.mark.parametrize("external", [False, True])
def test_graph_conv_without_its_own_weight(compare, g, dgl_g, external):
    arguments = {"in_feats": 4, "out_feats": 4, "weight": False, "bias": False, "activation": nn.PReLU()}
    compare("GraphConv", arguments, (g, dgl_g), rows(12, 2, 4), weight=rows(4, 4) if external else None)


@pytest.mark.parametrize("in_feats", [4, 6])
@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("bias", [False, True])
def test_gat_conv(compare, g, dgl_g, in_feats, residual, bias):
    arguments = {"in_feats": in_feats, "out_feats": 3, "num_heads": 2, "residual": residual, "bias": bias}
    compare("GATConv", arguments, (g, dgl_g), rows(12, in_feats))


def test_gat_conv_options(compare, g, dgl_g):
    arguments = {"in_feats": 4, "out_feats": 3, "num_heads": 2, "negative_slope": 0.5, "activation": torch.tanh}
    compare("GATConv", arguments, (g, dgl_g), rows(12, 4), edge_weight=rows(43), get_attention=True)
    compare("GATConv", arguments, (g, dgl_g), rows(12, 5, 4), get_attention=True)


@pytest.mark.parametrize(
    ("in_feats", "options"),
    [
        (4, {"residual": True, "negative_slope": 0.5, "activation": torch.tanh}),
        (6, {"residual": True, "bias": False}),
        (4, {"share_weights": True}),
    ],
)
def test_gatv2_conv(compare, g, dgl_g, in_feats, options):
    arguments = {"in_feats": in_feats, "out_feats": 3, "num_heads": 2, **options}
    compare("GATv2Conv", arguments, (g, dgl_g), rows(12, in_feats), get_attention="share_weights" in options)


@pytest.mark.parametrize(("aggregator", "weighted"), [("sum", False), ("mean", True), ("max", True)])
def test_gin_conv(compare, g, dgl_g, aggregator, weighted):
    arguments = {"aggregator_type": aggregator, "init_eps": 0.5, "learn_eps": weighted}
    arguments |= {"apply_func": nn.Linear(4, 3), "activation": nn.PReLU()}
    compare("GINConv", arguments, (g, dgl_g), rows(12, 4), rows(43) if weighted else None)


def test_gine_conv(compare, g, dgl_g):
    compare("GINEConv", {"apply_func": nn.Linear(4, 3), "learn_eps": True}, (g, dgl_g), rows(12, 4), rows(43, 4))


@pytest.mark.parametrize(("aggregator", "in_feats"), [("sum", 3), ("mean", 4), ("max", 4)])
def test_nn_conv(compare, g, dgl_g, aggregator, in_feats):
    edge_func = nn.Sequential(nn.Linear(2, 5), nn.ReLU(), nn.Linear(5, in_feats * 3))
    arguments = {"in_feats": in_feats, "out_feats": 3, "edge_func": edge_func, "aggregator_type": aggregator}
    compare("NNConv", {**arguments, "residual": True}, (g, dgl_g), rows(12, in_feats), rows(43, 2))


@pytest.mark.parametrize("n_etypes", [1, 3, 40])
def test_gated_graph_conv(compare, g, dgl_g, n_etypes):
    arguments = {"in_feats": 3, "out_feats": 4, "n_steps": 2, "n_etypes": n_etypes, "bias": n_etypes > 1}
    etypes = torch.randint(n_etypes, (43,)) if n_etypes > 1 else None
    compare("GatedGraphConv", arguments, (g, dgl_g), rows(12, 3), etypes)


@pytest.mark.parametrize("aggregator", ["mean", "gcn", "pool", "lstm"])
@pytest.mark.parametrize("in_feats", [2, 4])
def test_sage_conv(compare, g, dgl_g, aggregator, in_feats):
    arguments = {"in_feats": in_feats, "out_feats": 3, "aggregator_type": aggregator}
    arguments |= {"norm": nn.LayerNorm(3), "activation": torch.tanh} if in_feats == 2 else {"bias": False}
    compare("SAGEConv", arguments, (g, dgl_g), rows(12, in_feats), rows(43) if in_feats == 2 else None)


@pytest.mark.parametrize("name", [name for name in ef.nn.__all__ if name.endswith("Conv")])
def test_arguments_come_in_the_order_of_dgl(dgl, name):
    def signatures(layer_class):
        methods = [method for method in (layer_class.__init__, layer_class.forward) if method is not nn.Module.__init__]
        parameters = [inspect.signature(method).parameters.values() for method in methods]
        return [[(item.name, item.default) for item in items] for items in parameters if len(items) > 1]

    assert signatures(getattr(ef.nn, name)) == signatures(getattr(dgl.nn, name))


@pytest.mark.parametrize(
    ("name", "arguments", "target_feats"),
    [
        ("GraphConv", {"in_feats": 4}, None),
        ("GraphConv", {"in_feats": 4}, 4),
        ("GATConv", {"in_feats": 4, "num_heads": 2, "residual": True}, None),
        ("GATConv", {"in_feats": 4, "num_heads": 2}, 4),
        ("GATConv", {"in_feats": (4, 5), "num_heads": 2, "residual": True}, 5),
        ("GATv2Conv", {"in_feats": 4, "num_heads": 2, "residual": True, "share_weights": True}, None),
        ("GATv2Conv", {"in_feats": (4, 5), "num_heads": 2, "residual": True}, 5),
        ("SAGEConv", {"in_feats": 4, "aggregator_type": "gcn"}, None),
        ("SAGEConv", {"in_feats": 4, "aggregator_type": "gcn"}, 4),
        ("SAGEConv", {"in_feats": (4, 5), "aggregator_type": "mean"}, 5),
    ],
)
def test_blocks(dgl, compare, endpoints, name, arguments, target_feats):
    blocks = [library.create_block(endpoints, 15, 12) for library in (ef, dgl)]
    feat = rows(15, 4) if target_feats is None else (rows(15, 4), rows(12, target_feats))
    compare(name, {**arguments, "out_feats": 3}, blocks, feat)


@pytest.mark.parametrize("build", [lambda: GraphConv(4, 3), lambda: GraphConv(4, 3, "in"), lambda: GATConv(4, 3, 1)])
@pytest.mark.parametrize("edges", [([], []), ([0], [1])])
def test_a_node_without_incoming_edges_gets_the_bias(build, edges):
    layer, x = build(), torch.randn(3, 4, requires_grad=True)
    nn.init.normal_(layer.bias)
    out = layer(ef.graph(edges, num_nodes=3), x)
    assert_close(out[[0, 2]].flatten(1), layer.bias.expand(2, 3))
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(out.sum(), [x, *layer.parameters()]))


def test_returned_attention_has_the_dropout_mask_that_was_used(g, endpoints):
    layer, x = GATConv(4, 3, 2, attn_drop=0.5, bias=False), torch.randn(12, 4)
    out, attention = layer(g, x, get_attention=True)
    sources, targets = endpoints
    assert_close(out, torch.zeros(12, 2, 3).index_add(0, targets, attention * layer.fc(x).view(12, 2, 3)[sources]))
    assert (attention == 0).any()
    assert layer.eval()(g, x, get_attention=True)[1].all()


NEED_ONE_SET_OF_NODES = {
    "GraphConv": (lambda: GraphConv(2, 2, "in"), "in-degrees of the sources, and edges from 'user' to 'item'"),
    "SGConv": (lambda: ef.nn.SGConv(2, 2), "sources and targets are the same nodes"),
    "GatedGraphConv": (lambda: GatedGraphConv(2, 2, 1, 1), "sources and targets are the same nodes"),
}


@pytest.mark.parametrize("name", NEED_ONE_SET_OF_NODES)
@pytest.mark.parametrize("items", [[0, 1, 1], [0, 1, 2]], ids=["fewer items", "as many items"])
@pytest.mark.parametrize("is_sampled", [False, True])
def test_layers_for_one_set_of_nodes_refuse_edges_between_two_types(name, items, is_sampled):
    g, (build, cause) = ef.heterograph({("user", "buys", "item"): ([0, 1, 2], items)}), NEED_ONE_SET_OF_NODES[name]
    if is_sampled:
        g = ef.dataloading.NeighborSampler([-1]).sample(g, {"item": g.nodes("item")})[2][0]["buys"]
    with pytest.raises(ValueError, match=cause):
        build()(g, torch.ones(3, 2))


def test_the_in_norm_takes_an_unsampled_block_only_if_every_source_is_a_target():
    layer, edges, h = GraphConv(2, 2, "in"), ([0, 1, 2], [1, 0, 1]), torch.randn(3, 2)
    assert_close(layer(ef.create_block(edges, 3, 3), h), layer(ef.graph(edges), h))
    with pytest.raises(ValueError, match="a block has them only if a neighbour sampler drew it"):
        layer(ef.create_block(edges, 3, 2), h)


def test_bad_arguments_are_refused(g):
    with pytest.raises(ValueError, match=r"norm must be one of.*'sym'"):
        GraphConv(2, 2, norm="sym")
    with pytest.raises(ValueError, match="has its own weight"):
        GraphConv(2, 2)(g, torch.ones(12, 2), weight=torch.ones(2, 2))
    with pytest.raises(ValueError, match=r"aggregator_type must be one of.*'sum'"):
        SAGEConv(2, 2, "sum")
    with pytest.raises(ValueError, match=r"must give 2 × 2 values per edge, got shape \(43, 8\)"):
        NNConv(2, 2, nn.Linear(1, 8))(g, torch.ones(12, 2), torch.ones(43, 1))
    with pytest.raises(ValueError, match="has 3 edge types, so it needs etypes"):
        GatedGraphConv(2, 2, 1, 3)(g, torch.ones(12, 2))
    with pytest.raises(ValueError, match=r"edge type id 3 is out of range: expected ids in \[0, 3\)"):
        GatedGraphConv(2, 2, 1, 3)(g, torch.ones(12, 2), torch.full((43,), 3))
