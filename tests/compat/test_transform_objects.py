"""`dgl.transforms` and DGL's other spellings of graph operations, against DGL."""

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from tests.support.twins import PLAIN, TYPED, assert_twins, twins

PATHS = {"likes": [("user", "plays", "game"), ("game", "suits", "user")], "sells": [("studio", "makes", "game")]}
CASES = [
    ("LineGraph", (False,), PLAIN),
    ("KHopGraph", (2,), PLAIN),
    ("ToLevi", (), PLAIN),
    ("AddMetaPaths", (PATHS,), TYPED),
    ("AddMetaPaths", (PATHS, False), TYPED),
    ("GCNNorm", ("weight",), TYPED),
    ("GCNNorm", ("new",), PLAIN),
    ("PPR", (0.3, "weight", None, 2), PLAIN),
    ("HeatKernel", (1.0, "new", 0.01), PLAIN),
    ("GDC", ([0.1, 0.2, 0.3], "weight", None, 9), PLAIN),
    ("RowFeatNormalizer", (True, ["x"], ["w"]), TYPED),
    ("RowFeatNormalizer", (False, ["x"]), PLAIN),
    ("FeatMask", (0.5, ["x"], ["x"]), PLAIN),
    ("FeatMask", (1.0, ["x"]), TYPED),
    ("RandomWalkPE", (3, "PE", "weight"), PLAIN),
    ("SVDPE", (9, "PE", True, False), PLAIN),
    *[("SIGNDiffusion", (2, "x", "y", w, op), PLAIN) for op in ("raw", "rw", "gcn", "ppr") for w in (None, "weight")],
]


def weighted_twins(dgl, etypes):
    graphs = twins(dgl, etypes, torch.int32)
    for g in graphs:
        for data in [g.nodes[ntype].data for ntype in g.ntypes] + [g.edges[etype].data for etype in etypes]:
            data.update({name: rows.float() for name, rows in data.items()})
    for etype in etypes:
        weights = torch.rand(graphs[0].num_edges(etype))
        for g in graphs:
            g.edges[etype].data["weight"] = weights.clone()
    return graphs


@pytest.mark.parametrize(("name", "arguments", "etypes"), CASES, ids=[case[0] for case in CASES])
def test_a_transform_gives_dgls_graph(dgl, stand_in, name, arguments, etypes):
    found = []
    for library, g in zip((stand_in, dgl), weighted_twins(dgl, etypes), strict=True):
        torch.manual_seed(1)
        if "rw" in arguments:  # DGL divides 0 by 0 at a node without an edge to it
            g.add_edges(g.nodes(), g.nodes(), {"weight": torch.ones(g.num_nodes())})
        g = getattr(library, name)(*arguments)(g)
        is_unordered = name in ("KHopGraph", "AddMetaPaths")
        found.append(library.to_simple(g) if is_unordered else g)
    assert_twins(*found)


def test_random_transforms(dgl, stand_in):
    g = weighted_twins(dgl, TYPED)[0]
    before, shuffled, grown = g.nodes["user"].data["x"].clone(), stand_in.NodeShuffle()(g), stand_in.AddEdge(0.5)(g)
    order = (shuffled.nodes["user"].data["x"][:, :1] == before[:, 0]).nonzero()[:, 1]
    assert order.tolist() != sorted(order.tolist()) == g.nodes("user").tolist()
    assert_close(shuffled.nodes["user"].data["w"], g.nodes["user"].data["w"][order])
    assert [grown.num_edges(own) for own in TYPED] == [g.num_edges(own) * 3 // 2 for own in TYPED]
    stand_in.FeatMask(1.0, ["x"])(g.local_var())
    assert_close(g.nodes["user"].data["x"], before)


def test_laplacian_encodings(dgl, stand_in):
    path = ([0, 1, 1, 2], [1, 0, 2, 1])
    ours, theirs = (own.LapPE(4, "PE", "values", True)(own.graph(path)).ndata for own in (stand_in, dgl))
    assert_close([ours["PE"].abs(), ours["values"]], [theirs["PE"].abs(), theirs["values"]], equal_nan=True)


def test_products_and_sums_of_graphs(dgl, stand_in, endpoints):
    def dense(g):
        return torch.zeros(12, 12).index_put(g.edges(), g.edata["w"])

    weights, found = torch.rand(200, requires_grad=True), []
    for library in stand_in, dgl:
        g = library.graph(endpoints, num_nodes=12).to_simple()
        g.edata["w"] = weights[: g.num_edges()]
        results = library.adj_product_graph(g, g, "w"), library.adj_sum_graph([g, g.reverse(copy_edata=True)], "w")
        found.append(
            [
                (dense(own), torch.autograd.grad(dense(own).square().sum(), weights, retain_graph=True))
                for own in results
            ]
        )
    assert_close(*found)


@pytest.mark.parametrize("etypes", [PLAIN, TYPED])
def test_neighbours_as_a_block(dgl, stand_in, etypes):
    g, theirs = twins(dgl, etypes)
    nodes = {ntype: torch.tensor([1, 0]) for ntype in g.ntypes}
    expected = dgl.sampling.sample_neighbors_fused(theirs, nodes, -1)
    assert g.sample_neighbors_fused(nodes, -1).num_edges() == expected.num_edges()
    for edge_dir in "in", "out":
        block, whole = (call(nodes, -1, edge_dir) for call in (g.sample_neighbors_fused, g.sample_neighbors))
        for etype in etypes:
            u, v = block.edges(etype=etype)
            ends = block.srcnodes[etype[0]].data[ef.NID][u], block.dstnodes[etype[2]].data[ef.NID][v]
            assert_close(
                (ends, dict(block.edges[etype].data)), (whole.edges(etype=etype), dict(whole.edges[etype].data))
            )
    bare = g.sample_neighbors_fused(nodes, 1, copy_ndata=False, copy_edata=False)
    assert list(bare.srcdata) == list(bare.edata) == [ef.NID]


def test_arguments_by_position(stand_in, g):
    kept = stand_in.sampling.sample_neighbors(g, [5], -1, "in", None, False, True, True, False, [40, 41], "cpu")
    assert kept.num_edges() == g.in_degrees(5) - 2
    sampler = stand_in.dataloading.NeighborSampler([1])
    assert len(stand_in.dataloading.DataLoader(g, [1, 2], sampler, "cpu", False, 0, 1, False, True, None, None)) == 2
