"""Distances, encodings and homophily, against DGL."""

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from tests.support.twins import PLAIN, assert_twins, twins


@pytest.mark.cases(30, sample=4)
def test_distances(dgl, seed):
    torch.manual_seed(seed)
    ours, theirs = twins(dgl, PLAIN, nodes=10, edges=20)
    for root in None, 1:
        assert_close(ef.shortest_dist(ours, root), dgl.shortest_dist(theirs, root))
        assert_close(ef.shortest_dist(ours, root, True), dgl.shortest_dist(theirs, root, True))
    for link in (0, 1), (ours.num_nodes() - 1, 0):
        assert_close(ef.double_radius_node_labeling(ours, *link), dgl.double_radius_node_labeling(theirs, *link))


@pytest.mark.parametrize(
    "name",
    [f"{kind}_homophily" for kind in ("node", "edge", "linkx", "adjusted")]
    + [f"{kind}_label_informativeness" for kind in ("node", "edge")],
)
def test_homophily(dgl, g, dgl_g, name):
    for y in torch.randint(3, (12,)), torch.arange(12) % 4, torch.arange(12) // 5:
        assert getattr(ef, name)(g, y) == pytest.approx(getattr(dgl, name)(dgl_g, y), abs=1e-4)
    with pytest.raises(ValueError, match="a class of at least 0 for each of the 12 nodes"):
        getattr(ef, name)(g, y - 1)


def test_singular_vectors(dgl, g, dgl_g):
    for k in 3, 14:
        assert_close(ef.svd_pe(g, k, True, False), dgl.svd_pe(dgl_g, k, True, False))
    left, right = ef.svd_pe(g, 12).chunk(2, 1)
    assert_close(left @ right.T, g.adj().to_dense())
    with pytest.raises(ValueError, match="set padding=True"):
        ef.svd_pe(g, 13)


def test_parallel_edges_add_their_weights_to_a_walk():
    g = ef.graph(([0, 0, 0, 1], [1, 1, 0, 0]))
    g.edata["w"] = torch.tensor([1.0, 2.0, 1.0, 5.0])
    assert ef.random_walk_pe(g, 1, "w").tolist() == [[0.25], [0]]
    assert_close(ef.random_walk_pe(g, 1), torch.tensor([[1 / 3], [0]]))


def test_encodings_follow_dgl_under_its_rules(dgl, g, dgl_g, monkeypatch):
    monkeypatch.setattr("edgefuse.graphs.dgl_rules.apply", True)
    g.edata["w"] = dgl_g.edata["w"] = torch.rand(43)
    for weight in None, "w":
        assert_close(ef.random_walk_pe(g, 3, weight), dgl.random_walk_pe(dgl_g, 3, weight))
    assert_close(ef.lap_pe(g, 4, return_eigval=True)[1], dgl.lap_pe(dgl_g, 4, return_eigval=True)[1].float())


def test_a_batchs_rows_in_any_order_make_one_graph(dgl, g, dgl_g, monkeypatch):
    ours, theirs = ef.batch([g, g]), dgl.batch([dgl_g, dgl_g])
    for name, ids in ("subgraph", [15, 3, 17, 5]), ("edge_subgraph", [50, 3, 44]):
        assert_twins(getattr(ours, name)(ids), getattr(theirs, name)(ids))
        assert (getattr(ours, name)(ids).batch_size, getattr(ours, name)(sorted(ids)).batch_size) == (1, 2)
    monkeypatch.setattr("edgefuse.graphs.dgl_rules.apply", True)
    assert ours.subgraph([3, 15]).batch_size == 1
