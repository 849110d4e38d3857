"""Random walks, and the other ways to choose edges, nodes and points."""

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from edgefuse import sampling
from tests.support.twins import PLAIN, TYPED, assert_twins, twins

WALKS = 4000


def shares(nodes, count):
    return (nodes + 1).bincount(minlength=count + 1) / len(nodes)


def assert_shares(nodes, expected):
    """`expected` starts with the share of the walks that have ended."""
    expected = torch.tensor(expected) / sum(expected)
    assert_close(shares(nodes, len(expected) - 1), expected, rtol=0, atol=0.03)
    assert torch.equal(shares(nodes, len(expected) - 1) == 0, expected == 0)


def test_a_walk_follows_its_metapath(dgl):
    (g, theirs), path = twins(dgl, TYPED), ["plays", "suits", ("user", "follows", "user"), "plays"]
    walks, edges, types = sampling.random_walk(g, g.nodes("user").repeat(9), metapath=path, return_eids=True)
    assert_close(types, dgl.sampling.random_walk(theirs, [0], metapath=path)[1])
    for step, etype in enumerate(path):
        here, goes_on = walks[:, step], edges[:, step] >= 0
        assert_close(g.find_edges(edges[goes_on, step], etype), (here[goes_on], walks[goes_on, step + 1]))
        assert torch.equal(goes_on, (here >= 0) & (g.out_degrees(here.clamp(min=0), etype) > 0))
    assert_close(sampling.pack_traces(walks, types), dgl.sampling.pack_traces(walks, types))


def test_steps_are_drawn_by_weight_and_stop_by_chance():
    g, starts = ef.graph(([0, 0, 0, 0], [1, 2, 2, 3])), [0] * WALKS
    g.edata["w"] = torch.tensor([6.0, 1, 1, 0])
    assert_shares(sampling.random_walk(g, starts, length=1)[0][:, 1], [0, 0, 1, 2, 1])
    assert_shares(sampling.random_walk(g, starts, length=1, prob="w", restart_prob=0.5)[0][:, 1], [4, 0, 3, 1, 0])
    ring = ef.graph(([0], [0]), idtype=torch.int32)
    walk = sampling.random_walk(ring, [0], length=3, restart_prob=torch.tensor([0.0, 1, 0]))[0]
    assert_close(walk, torch.tensor([[0, 0, -1, -1]], dtype=torch.int32))


@pytest.mark.parametrize(("p", "q"), [(0.5, 4), (4, 0.5), (1, 1e-9), (1e3, 1e3)])
@pytest.mark.parametrize("prob", [None, "w"])
def test_node2vec_weighs_going_back_and_going_away(p, q, prob):
    g = ef.graph(([0, 1, 1, 1, 2, 2], [1, 3, 2, 0, 3, 0]))
    g.edata["w"] = weights = torch.tensor([1.0, 0, 0.001, 2, 1, 1]) if prob else torch.ones(6)
    walks, edges = sampling.node2vec_random_walk(g, [0] * WALKS, p, q, 2, prob, return_eids=True)
    expected = torch.tensor([0, weights[3] / p, 0, weights[2], weights[1] / q])
    assert_close(shares(walks[:, 2], 4), expected / expected.sum(), rtol=0, atol=0.03)
    assert_close(g.find_edges(edges[:, 1]), (walks[:, 1], walks[:, 2]))


def test_bad_walks_are_refused(g):
    g.edata["w"] = torch.full((43,), -1.0)
    for options, message in [
        ({}, "needs a length"),
        ({"length": 2, "prob": "w"}, "has the weight -1"),
        ({"length": 2, "prob": "other"}, "must name an edge field"),
        ({"length": 2, "restart_prob": torch.zeros(3)}, "one for each of 2 steps"),
    ]:
        with pytest.raises(ef.DGLError, match=message):
            sampling.random_walk(g, [3], **options)


@pytest.mark.parametrize(("etypes", "edge_dir", "ascending"), [(PLAIN, "in", False), (TYPED, "out", True)])
def test_the_top_edges_are_dgls(dgl, etypes, edge_dir, ascending):
    graphs = twins(dgl, etypes, nodes=4, edges=300)
    nodes = {ntype: torch.tensor([1, 0]) for ntype in graphs[0].ntypes}
    for k in 0, 2, 40, -1:
        assert_twins(
            *(
                own.sampling.select_topk(g, k, "w", nodes, edge_dir, ascending)
                for own, g in zip((ef, dgl), graphs, strict=True)
            )
        )


def test_the_farthest_points_are_dgls(dgl):
    clouds = torch.rand(3, 50, 3)
    expected = pytest.importorskip("dgl.geometry").farthest_point_sampler(clouds, 20, 4)
    assert_close(ef.geometry.farthest_point_sampler(clouds, 20, 4), expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_matching_pairs_neighbours_until_none_is_left(weighted):
    g = ef.to_bidirected(ef.rand_graph(60, 70))
    u, v = g.edges()
    clusters = ef.geometry.neighbor_matching(g, torch.rand(len(u)) if weighted else None)
    sizes = clusters.bincount()
    is_alone, inside = sizes[clusters] == 1, (clusters[u] == clusters[v]) & (u != v)
    assert set(sizes.tolist()) == {1, 2} and inside.sum() == (~is_alone).sum()
    assert not (is_alone[u] & is_alone[v] & (u != v)).any()


@pytest.mark.parametrize("relabel", [False, True])
def test_the_heaviest_matching_is_dgls(dgl, relabel):
    # By source, since DGL reads the weights in that order.
    ends, weights = ([0, 0, 1, 1, 2, 2, 3, 3], [1, 3, 0, 2, 1, 3, 0, 2]), torch.tensor([1.0, 7, 1, 5, 5, 2, 7, 2])
    ours, theirs = (library.graph(ends, idtype=torch.int32) for library in (ef, dgl))
    expected = pytest.importorskip("dgl.geometry").neighbor_matching(theirs, weights, relabel)
    assert_close(ef.geometry.neighbor_matching(ours, weights, relabel), expected)


def test_neighbours_by_visits():
    edges = {("item", "by", "user"): ([0, 1, 2], [0, 1, 1]), ("user", "of", "item"): ([0, 1, 1, 1], [0, 1, 1, 2])}
    found = sampling.PinSAGESampler(ef.heterograph(edges), "item", "user", 2, 0.5, WALKS, 1)([0, 2])
    assert_close(found.edges(), (torch.tensor([0, 1]), torch.tensor([0, 2])))
    assert_close(found.edata["weights"] / WALKS, torch.tensor([1.5, 1]), rtol=0, atol=0.05)


def test_pairs_that_are_no_edges(g):
    u, v = sampling.global_uniform_negative_sampling(g, 30)
    assert len({*zip(u.tolist(), v.tolist(), strict=True)}) == 30 and not (g.has_edges_between(u, v) | (u == v)).any()


@pytest.mark.parametrize(
    ("mode", "budget", "expected"),
    [("node", 1, [2, 1, 1, 1]), ("edge", 1, [5, 3, 5, 3]), ("walk", (1, 1), [2, 3, 5, 2])],
)
def test_saint_draws_nodes_by_its_mode(mode, budget, expected):
    g, sampler = ef.graph(([0, 0, 3], [1, 2, 2])), ef.dataloading.SAINTSampler(mode, budget)
    parts = list(ef.dataloading.DataLoader(g, torch.arange(300), sampler))
    assert_twins(parts[0], g.subgraph(parts[0].ndata[ef.NID]))
    drawn = torch.cat([part.ndata[ef.NID] for part in parts])
    assert_close(shares(drawn, 4)[1:], torch.tensor(expected) / sum(expected), rtol=0, atol=0.06)


def test_shadow_keeps_all_edges_among_the_nodes_reached(g):
    inputs, outputs, part = ef.dataloading.ShaDowKHopSampler([2, 2]).sample(g, [5, 3], exclude_eids=[40])
    assert inputs[:2].tolist() == outputs.tolist() == [5, 3]
    assert set(part.edata[ef.EID].tolist()) == set(g.subgraph(inputs).edata[ef.EID].tolist()) - {40}
