"""The layers beyond the six that the models use, against DGL."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import edgefuse as ef


def rows(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def positive(*shape):
    return (torch.rand(*shape, dtype=torch.float64) + 0.1).requires_grad_()


@pytest.fixture
def graphs(g, dgl_g):
    return g, dgl_g


@pytest.fixture
def blocks(dgl, endpoints):
    return [library.create_block(endpoints, 15, 12) for library in (ef, dgl)]


@pytest.fixture
def batches(dgl, endpoints):
    """Three graphs of 12, 2 and 3 nodes, with 47 edges and no self loop."""
    sources, targets = endpoints
    edges = [(sources, torch.where(sources == targets, 11, targets)), ([0], [1]), ([0, 1, 2], [1, 2, 1])]
    return [library.batch([library.graph(pair) for pair in edges]) for library in (ef, dgl)]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("SGConv", {"in_feats": 4, "out_feats": 3, "k": 2}),
        ("SGConv", {"in_feats": 4, "out_feats": 5, "bias": False, "norm": nn.LayerNorm(4)}),
        ("TAGConv", {"in_feats": 4, "out_feats": 3, "activation": nn.PReLU()}),
        ("TAGConv", {"in_feats": 4, "out_feats": 5, "k": 3, "bias": False}),
    ],
)
def test_smoothing(compare, graphs, name, arguments, weighted):
    compare(name, arguments, graphs, rows(12, 4), positive(43) if weighted else None)


def test_appnp_conv(compare, graphs):
    compare("APPNPConv", {"k": 3, "alpha": 0.2}, graphs, rows(12, 4), positive(43))
    compare("APPNPConv", {"k": 3, "alpha": 0.2}, graphs, rows(12, 2, 2).float())  # DGL's ones are float32


@pytest.mark.parametrize("shared", [False, True])
def test_gcn2_conv(compare, graphs, shared):
    arguments = {"in_feats": 4, "layer": 2, "alpha": 0.3, "lambda_": 0.5, "project_initial_features": shared}
    arguments |= {"activation": nn.PReLU()} if shared else {"bias": False}
    compare("GCN2Conv", arguments, graphs, rows(12, 4), rows(12, 4), positive(43) if shared else None)


@pytest.mark.parametrize(("k", "out_feats"), [(1, 3), (2, 5), (4, 3), (4, 5)])
@pytest.mark.parametrize("lambda_max", [None, [1.5, 2.0, 1.25]])
def test_cheb_conv(compare, batches, k, out_feats, lambda_max):
    compare("ChebConv", {"in_feats": 4, "out_feats": out_feats, "k": k}, batches, rows(17, 4), lambda_max)


@pytest.mark.parametrize(("norm", "eps"), [("both", 0.0), ("both", 0.5), ("right", 0.5), ("none", 0.0)])
def test_edge_weight_norm(compare, graphs, blocks, norm, eps):
    for pair in (graphs, blocks):
        compare("EdgeWeightNorm", {"norm": norm, "eps": eps}, pair, positive(43))


@pytest.mark.parametrize("options", [{}, {"norm_type": "row", "clamp": False, "normalize": True, "reset": True}])
def test_label_propagation(dgl, g, dgl_g, options):
    for labels, mask in (torch.randint(3, (12,)), torch.rand(12) < 0.5), (torch.randint(2, (12, 4)), None):
        ours, theirs = (library.nn.LabelPropagation(3, 0.7, **options) for library in (ef, dgl))
        assert_close(ours(g, labels, mask), theirs(dgl_g, labels, mask))


def test_dot_gat_conv(compare, graphs, blocks):
    arguments = {"in_feats": 4, "out_feats": 3, "num_heads": 2}
    compare("DotGatConv", arguments, graphs, rows(12, 4), get_attention=True)
    compare("DotGatConv", arguments, blocks, rows(15, 4))
    compare("DotGatConv", {**arguments, "in_feats": (4, 5)}, blocks, (rows(15, 4), rows(12, 5)))


def test_agnn_conv(compare, graphs, blocks):
    compare("AGNNConv", {}, graphs, rows(12, 4))
    compare("AGNNConv", {"init_beta": 2, "learn_beta": False}, blocks, rows(15, 4))
    compare("AGNNConv", {}, blocks, (rows(15, 2, 4), rows(12, 2, 4)))


def test_egat_conv(dgl, compare, endpoints):
    edges = endpoints[0], torch.arange(43) % 12  # DGL's layer needs an edge into every node
    graphs = [library.graph(edges) for library in (ef, dgl)]
    blocks = [library.create_block(edges, 15, 12) for library in (ef, dgl)]
    arguments = {"in_node_feats": 4, "in_edge_feats": 2, "out_node_feats": 3, "out_edge_feats": 5, "num_heads": 2}
    compare("EGATConv", arguments, graphs, rows(12, 4), rows(43, 2), rows(43), get_attention=True)
    compare("EGATConv", {**arguments, "in_node_feats": (4, 5)}, blocks, (rows(15, 4), rows(12, 5)), rows(43, 2))


@pytest.mark.parametrize("batch_norm", [False, True])
def test_edge_conv(compare, graphs, blocks, batch_norm):
    arguments = {"in_feat": 4, "out_feat": 3, "batch_norm": batch_norm}
    compare("EdgeConv", arguments, graphs, rows(12, 4))
    compare("EdgeConv", arguments, blocks, (rows(15, 4), rows(12, 4)))


@pytest.mark.parametrize("edge_feat_size", [0, 2])
def test_egnn_conv(compare, batches, edge_feat_size):
    arguments = {"in_size": 4, "hidden_size": 5, "out_size": 3, "edge_feat_size": edge_feat_size}
    compare("EGNNConv", arguments, batches, rows(17, 4), rows(17, 3), rows(47, 2) if edge_feat_size else None)


def test_cf_conv(compare, graphs, blocks):
    arguments = {"node_in_feats": 4, "edge_in_feats": 2, "hidden_feats": 5, "out_feats": 3}
    compare("CFConv", arguments, graphs, rows(12, 4), rows(43, 2))
    compare("CFConv", arguments, blocks, (rows(15, 4), rows(12, 1)), rows(43, 2))


@pytest.mark.parametrize(
    ("widths", "options"),
    [((4, 4, 4), {}), ((4, 2, 3), {"batch_norm": False}), ((4, 4, 4), {"residual": False, "activation": None})],
)
def test_gated_gcn_conv(compare, graphs, widths, options):
    arguments = dict(zip(("input_feats", "edge_feats", "output_feats"), widths, strict=True), **options)
    compare("GatedGCNConv", arguments, graphs, rows(12, 4), rows(43, widths[1]))


@pytest.mark.parametrize(
    "options",
    [
        {"out_size": 4, "aggregators": ["mean", "max", "min", "std"], "scalers": ["identity", "amplification"]},
        {
            "out_size": 6,
            "aggregators": ["sum", "var"],
            "scalers": ["attenuation"],
            "num_towers": 2,
            "edge_feat_size": 2,
        },
    ],
)
def test_pna_conv(compare, batches, options):
    edges = rows(47, 2) if "edge_feat_size" in options else None
    # DGL keeps the factor for a graph's size in float32.
    compare("PNAConv", {"in_size": 4, "delta": 1.5, **options}, batches, rows(17, 4), edges, tolerance=1e-5)


@pytest.mark.parametrize(("aggregator", "out_feats"), [("sum", 3), ("mean", 4), ("max", 4)])
def test_gmm_conv(compare, graphs, blocks, aggregator, out_feats):
    arguments = {"out_feats": out_feats, "dim": 2, "n_kernels": 3, "aggregator_type": aggregator}
    compare("GMMConv", {**arguments, "in_feats": 4, "residual": True}, graphs, rows(12, 4), rows(43, 2))
    compare(
        "GMMConv", {**arguments, "in_feats": (4, 5), "bias": False}, blocks, (rows(15, 4), rows(12, 5)), rows(43, 2)
    )


@pytest.mark.parametrize("types", [None, torch.tensor([1.0, 2.0])])
def test_atomic_conv(compare, graphs, types):
    arguments = {
        name: torch.rand(3) + 0.5 for name in ("interaction_cutoffs", "rbf_kernel_means", "rbf_kernel_scaling")
    }
    atoms = torch.randint(1, 4, (12, 1)).double()
    compare("AtomicConv", {**arguments, "features_to_use": types}, graphs, atoms, positive(43, 1), redraw=False)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"regularizer": "basis", "layer_norm": True, "activation": torch.tanh},
        {"regularizer": "bdd", "num_bases": 2, "self_loop": False, "bias": False},
    ],
)
def test_rel_graph_conv(compare, graphs, blocks, options):
    arguments = {"in_feat": 4, "out_feat": 6, "num_rels": 5, **options}
    compare("RelGraphConv", arguments, graphs, rows(12, 4), torch.randint(4, (43,)), rows(43, 1))
    compare("RelGraphConv", arguments, blocks, rows(15, 4), torch.randint(5, (43,)).sort().values, presorted=True)


@pytest.mark.parametrize(("in_size", "use_norm"), [(6, False), (4, True)])
def test_hgt_conv(compare, graphs, blocks, in_size, use_norm):
    arguments = {"in_size": in_size, "head_size": 3, "num_heads": 2, "num_ntypes": 2, "num_etypes": 3}
    arguments |= {"dropout": 0.0, "use_norm": use_norm}
    for pair, count in (graphs, 12), (blocks, 15):
        compare("HGTConv", arguments, pair, rows(count, in_size), torch.randint(2, (count,)), torch.randint(3, (43,)))


@pytest.mark.parametrize(("regularizer", "num_bases"), [(None, None), ("basis", 2), ("bdd", 2)])
@pytest.mark.parametrize(("count", "width"), [(9, 4), (900, 48)])  # in a kernel, and in BLAS
def test_typed_linear(compare, regularizer, num_bases, count, width):
    arguments = {"in_size": width, "out_size": width + 2, "num_types": 3}
    arguments |= {"regularizer": regularizer, "num_bases": num_bases}
    compare("TypedLinear", arguments, (None, None), rows(count, width), 2 * torch.randint(2, (count,)))


@pytest.mark.parametrize("k", [1, 3, 20])
def test_sort_pooling(compare, batches, k):
    compare("SortPooling", {"k": k}, batches, rows(17, 4))


@pytest.mark.parametrize("op", ["dot", "cos", "ele", "cat"])
def test_edge_predictor(compare, op):
    for widths in {}, {"in_feats": 4, "out_feats": 3, "bias": True}:
        compare("EdgePredictor", {"op": op, **widths}, (None, None), rows(9, 4), rows(9, 4))


def test_weight_basis(compare):
    compare("WeightBasis", {"shape": (4, 3), "num_bases": 2, "num_outputs": 5}, (None, None))
