import pytest
import torch
from torch import nn
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.nn import GATConv, GraphConv


def rows(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


@pytest.fixture
def compare(dgl, with_gradients):
    """Check a layer against DGL's with the same arguments and weights."""

    def check(name, arguments, graphs, feat, **options):
        ours, theirs = (getattr(lib.nn, name)(**arguments, allow_zero_in_degree=True).double() for lib in (ef, dgl))
        for parameter in theirs.parameters():
            nn.init.normal_(parameter)
        ours.load_state_dict(theirs.state_dict())
        given = [*(feat if isinstance(feat, tuple) else [feat]), *filter(torch.is_tensor, options.values())]
        results = []
        for layer, graph in zip((ours, theirs), graphs, strict=True):
            out = layer(graph, feat, **options)
            out, *attention = out if isinstance(out, tuple) else [out]
            parameters = [parameter for _, parameter in sorted(layer.named_parameters())]
            results.append((with_gradients(out, given + parameters), attention))
        assert_close(*results)

    return check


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
    ("name", "arguments", "target_feats"),
    [
        ("GraphConv", {"in_feats": 4}, None),
        ("GraphConv", {"in_feats": 4}, 4),
        ("GATConv", {"in_feats": 4, "num_heads": 2, "residual": True}, None),
        ("GATConv", {"in_feats": 4, "num_heads": 2}, 4),
        ("GATConv", {"in_feats": (4, 5), "num_heads": 2, "residual": True}, 5),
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


def test_bad_arguments_are_refused(g):
    with pytest.raises(ValueError, match=r"norm must be one of.*'sym'"):
        GraphConv(2, 2, norm="sym")
    with pytest.raises(ValueError, match="has its own weight"):
        GraphConv(2, 2)(g, torch.ones(12, 2), weight=torch.ones(2, 2))
