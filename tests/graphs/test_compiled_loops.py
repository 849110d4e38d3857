"""Large inputs on the CPU go through loops of their own, which must give what the general methods give."""

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from tests.support.twins import contents

pytestmark = pytest.mark.sampled

QUERIES = {
    "in_edges": lambda g, ids: g.in_edges(ids, "all"),
    "out_edges": lambda g, ids: g.out_edges(ids),
    "subgraph": lambda g, ids: contents(g.subgraph(ids.unique()[::2])),
    "has_edges_between": lambda g, ids: g.has_edges_between(ids, ids.flip(0)),
    "edge_ids": lambda g, ids: g.edge_ids(*g.edges()),
    "topk_nodes": lambda g, ids: [ef.topk_nodes(g, "x", k, descending=k > 3, sortby=0) for k in (0, 3, 7, 40)],
}


@pytest.mark.parametrize("name", QUERIES)
def test_a_query_for_many_nodes(name, monkeypatch, in_three_parts):
    sizes = [(5, 90), (3, 0), (0, 0), (50, 120), (1, 17)]
    g = ef.batch([ef.graph(tuple(torch.randint(max(n, 1), (2, edges))), num_nodes=n) for n, edges in sizes])
    g.ndata["x"], ids = torch.randint(9, (59, 2)).float(), torch.randint(59, (70,))
    g.edata["w"] = torch.rand(g.num_edges(), 1)
    expected = QUERIES[name](g, ids)
    in_three_parts()
    monkeypatch.setattr("edgefuse.graphs.frames._MANY_ROWS", 1)
    for module in "parts.adjacency", "batches.ranking":
        monkeypatch.setattr(f"edgefuse.graphs.{module}.MANY", 1)
    assert_close(QUERIES[name](g, ids), expected)


@pytest.mark.parametrize("backtracking", [True, False])
def test_line_graphs_are_those_of_a_device(g, backtracking, monkeypatch):
    expected = g.line_graph(backtracking).edges()
    monkeypatch.setattr("edgefuse.graphs.transforms.paths.is_tracing", lambda: True)
    assert_close(g.line_graph(backtracking).edges(), expected)


@pytest.fixture
def in_three_parts(monkeypatch):
    def begin():
        monkeypatch.setattr("edgefuse.graphs.parts.host.READS_PER_THREAD", 1)
        monkeypatch.setattr("torch.get_num_threads", lambda: 3)

    return begin


@pytest.mark.parametrize("exclude_self", [False, True])
def test_a_tree_finds_the_nearest_points_on_any_threads(exclude_self, in_three_parts):
    in_three_parts()
    x = torch.cat([torch.rand(500, 2), torch.zeros(60, 2)]).double()
    u, v = ef.knn_graph(x, 30, exclude_self=exclude_self).edges()
    expected = (x - x.unsqueeze(1)).norm(dim=2).sort().values[:, int(exclude_self) :][:, :30]
    assert_close((x[u] - x[v]).norm(dim=1), expected.flatten())
    assert (u == v).sum() == (0 if exclude_self else 560)
    far = ef.knn_graph(1e300 * x, 30).edges()[0].view(560, 30)
    assert all(len(set(row)) == 30 for row in far.tolist()) and far.min() >= 0 and far.max() < 560


def test_walks_are_the_same_on_any_threads(g, in_three_parts):
    found = []
    for is_shared in False, True:
        if is_shared:
            in_three_parts()
        torch.manual_seed(0)
        found.append(
            [ef.sampling.random_walk(g, g.nodes(), length=9), ef.sampling.node2vec_random_walk(g, g.nodes(), 2, 3, 9)]
        )
    assert_close(*found)
