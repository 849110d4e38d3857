import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from tests.support.small_graphs import assert_same, assert_sorted_forms_are_true, small_graphs

EDITS = {
    "add nodes": lambda lib, g: lib.add_nodes(g, 2),
    "add nodes with fields": lambda lib, g: lib.add_nodes(g, 2, {"x": torch.ones(2, 2), "new": torch.ones(2)}),
    "add edges": lambda lib, g: lib.add_edges(g, [0, 3], [1, 1], {"new": torch.ones(2)}),
    "add edges to new nodes": lambda lib, g: lib.add_edges(g, 14, [1, 2]),
    "remove edges": lambda lib, g: lib.remove_edges(g, torch.tensor([7, 0, 7]), store_ids=True),
    "node subgraph": lambda lib, g: lib.node_subgraph(g, [5, 3, 9, 4, 0]),
    "node mask": lambda lib, g: g.subgraph(torch.arange(12) % 3 > 0, store_ids=False),
    "node subgraph, same ids": lambda lib, g: lib.node_subgraph(g, [5, 3, 9, 4], relabel_nodes=False),
    "edge subgraph": lambda lib, g: lib.edge_subgraph(g, [9, 2, 41, 40]),
    "edge mask, same ids": lambda lib, g: g.edge_subgraph(torch.arange(43) % 3 > 0, relabel_nodes=False),
    "reverse": lambda lib, g: lib.reverse(g),
    "reverse with edge fields": lambda lib, g: g.reverse(copy_ndata=False, copy_edata=True),
    "bidirected": lambda lib, g: lib.to_bidirected(g),
    "bidirected with node fields": lambda lib, g: lib.to_bidirected(g, copy_ndata=True),
}


@pytest.fixture
def both(g, dgl_g):
    x, w = torch.randn(12, 2), torch.randn(43)
    for graph in (g, dgl_g):
        graph.ndata["x"], graph.edata["w"] = x, w
    return g, dgl_g


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_edits_agree_with_dgl(dgl, both, edit):
    assert_same(edit(ef, both[0]), edit(dgl, both[1]))
    assert_same(*both)


def test_removing_nodes_keeps_what_dgl_keeps_in_the_order_it_had(dgl, both):
    ours, theirs = (lib.remove_nodes(g, [3, 0], store_ids=True) for lib, g in zip((ef, dgl), both, strict=True))
    order = theirs.edata[dgl.EID].argsort()
    assert_close(dict(ours.ndata), dict(theirs.ndata))
    assert_close(dict(ours.edata), {name: rows[order] for name, rows in theirs.edata.items()})
    assert_close(ours.edges(), tuple(ids[order] for ids in theirs.edges()))


def test_methods_edit_in_place_as_in_dgl(both):
    for g in both:
        g.add_nodes(1)
        g.add_edges([12, 13], [0, 1])
        g.remove_edges([1, 2])
    assert_same(*both)
    both[0].remove_nodes(13)
    assert (both[0].num_nodes(), both[0].num_edges()) == (13, 42)


def test_an_edit_in_place_leaves_earlier_values_alone(g):
    x = torch.randn(12, 2)
    expected, messages = x[g.edges()[0]], ef.source(g, x)
    with g.local_scope():
        g.remove_nodes([1, 2])
        assert_close(messages + 0, expected)
    assert (g.num_nodes(), g.num_edges()) == (12, 43)


def positive(data):
    return data["w"].squeeze(1) > 0


def doubled_back(g):
    sources, targets = g.edges()
    return ef.add_edges(g, targets, sources, {"x": -g.edata["x"]})


ON_EACH_GRAPH = {
    "remove nodes": lambda g: ef.remove_nodes(g, positive(g.ndata).nonzero()[:, 0]),
    "remove edges": lambda g: ef.remove_edges(g, positive(g.edata).nonzero()[:, 0]),
    "node subgraph": lambda g: ef.node_subgraph(g, positive(g.ndata), store_ids=False),
    "edge subgraph": lambda g: ef.edge_subgraph(g, positive(g.edata), store_ids=False),
    "add edges": doubled_back,
    "add loops": lambda g: ef.add_self_loop(g, ["w"], "max"),
    "remove loops": ef.remove_self_loop,
    "reverse": lambda g: ef.reverse(g, copy_edata=True),
    "bidirected": lambda g: ef.to_bidirected(g, copy_ndata=True),
}


@pytest.mark.cases(50, sample=3)
@pytest.mark.parametrize("edit", ON_EACH_GRAPH.values(), ids=ON_EACH_GRAPH)
def test_editing_a_batch_edits_each_of_its_graphs(edit, seed):
    graphs = small_graphs(seed)
    edited = edit(ef.dataloading.PackedGraphs.of(graphs).batch())
    assert_same(edited, ef.batch(map(edit, graphs)))
    assert_sorted_forms_are_true(edited.topology)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: ef.add_nodes(g, 1), "which of 2 graphs a new node belongs to"),
        (lambda g: g.add_edges(3, 4), "which of 2 graphs a new node belongs to"),
        (lambda g: g.add_edges([0, 1], [1, 2]), "new edge 1 would join graph 0 of the batch to graph 1"),
        (lambda g: g.add_edges(-1, 0), "node id -1"),
        (lambda g: g.add_edges([0, 1], [0, 1, 1]), "2 sources and 3 targets"),
        (lambda g: g.add_edges(0, 1, {"w": torch.ones(2)}), "expected 1 rows"),
        (lambda g: g.add_nodes(-1), "at least 0"),
        (lambda g: g.subgraph([0, 0]), "must be distinct"),
        (lambda g: g.subgraph([True]), r"mask of shape \(4,\)"),
        (lambda g: g.remove_nodes(4), r"node id 4.*\[0, 4\)"),
    ],
)
def test_edits_that_would_merge_a_batch_or_make_no_sense_are_refused(edit, message):
    g = ef.batch([ef.graph(([0], [1]))] * 2)
    with pytest.raises(ValueError, match=message):
        edit(g)
    assert (g.batch_num_nodes().tolist(), g.batch_num_edges().tolist()) == ([2, 2], [1, 1])


@pytest.mark.parametrize(
    "edit",
    [
        lambda lib, g: lib.reverse(g),
        lambda lib, g: lib.add_nodes(g, 2, ntype="film"),
        lambda lib, g: lib.add_edges(g, [4], [0]),
        lambda lib, g: lib.remove_nodes(g, [1], ntype="user"),
        lambda lib, g: lib.node_subgraph(g, {"user": [2, 0], "film": [1]}),
        lambda lib, g: lib.edge_subgraph(g, {"likes": [2, 1]}),
    ],
)
def test_bipartite_edits_agree_with_dgl(dgl, edit):
    ours, theirs = (
        edit(lib, lib.heterograph({("user", "likes", "film"): ([0, 1, 2], [1, 0, 1])})) for lib in (ef, dgl)
    )
    assert ours.canonical_etypes == theirs.canonical_etypes
    assert_close(*((g.edges(), g.num_nodes("user"), g.num_nodes("film")) for g in (ours, theirs)))


def test_a_few_nodes_of_a_large_graph_keep_only_their_own_edges(monkeypatch):
    g = ef.graph(([7, 7, 9, 9, 4000], [9, 4000, 7, 12, 7]), num_nodes=5000)
    monkeypatch.setattr(torch, "empty", torch.ones)  # so that whatever is left unset looks like a node that stays
    assert [ids.tolist() for ids in g.subgraph([9, 7]).edges()] == [[0, 1], [1, 0]]
    assert [ids.tolist() for ids in g.edge_subgraph([4, 0]).edges()] == [[0, 1], [1, 2]]


def test_a_repeated_hub_is_refused_before_its_edges_are_listed():
    hub, others = torch.zeros(1_000_000, dtype=torch.int64), torch.arange(1_000_000)
    with pytest.raises(ValueError, match="must be distinct"):
        ef.graph((hub, others)).subgraph(hub)
