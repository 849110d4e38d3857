import copy
import io
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from tests.support.small_graphs import assert_same, assert_sorted_forms_are_true, small_graphs
from tests.support.twins import assert_twins


@pytest.mark.cases(50, sample=3)
def test_batch_and_unbatch_agree_with_dgl(dgl, seed):
    ours, theirs = ef.batch(small_graphs(seed)), dgl.batch(small_graphs(seed, dgl))
    assert_same(ours, theirs)
    assert ours.batch_size == 7
    assert_sorted_forms_are_true(ours.topology)
    for part, expected in zip(ef.unbatch(ours), dgl.unbatch(theirs), strict=True):
        assert_same(part, expected)
        assert_sorted_forms_are_true(part.topology)


def test_batches_of_batches_are_flat():
    graphs = small_graphs()
    none = ef.from_dense(torch.zeros(0, 2, 2), weight=None)
    assert_same(ef.batch([ef.batch(graphs[:3]), graphs[3], ef.batch(graphs[4:])]), ef.batch(graphs))
    assert_same(ef.batch([none, ef.batch(graphs[-2:])]), ef.batch(graphs[-2:]))


def test_fields_can_be_chosen_and_none_is_shifted():
    g = ef.graph(([0, 1], [1, 0]))
    g.ndata["x"], g.edata["reverse_index"], g.edata["w"] = torch.ones(2), torch.tensor([1, 0]), torch.ones(2)
    both = ef.batch([g, g], ndata=None, edata=["reverse_index"])
    assert (list(both.ndata), list(both.edata)) == ([], ["reverse_index"])
    assert both.edata["reverse_index"].tolist() == [1, 0, 1, 0]


def test_a_graph_without_edges_needs_no_edge_fields():
    g = ef.graph(([0], [1]))
    g.edata["w"] = torch.ones(1, 2)
    assert ef.batch([ef.graph(([], []), num_nodes=1), g]).edata["w"].shape == (1, 2)


def test_gradients_pass_through_both_ways():
    graphs = small_graphs()
    inputs = [g.ndata["x"].requires_grad_() for g in graphs if g.num_nodes()]
    sum(part.ndata["x"].square().sum() for part in ef.unbatch(ef.batch(graphs))).backward()
    assert_close([x.grad for x in inputs], [2 * x for x in inputs])


def test_bipartite_graphs_shift_each_side_by_its_own_count():
    g = ef.heterograph({("user", "likes", "film"): ([0, 2], [1, 0])})
    both = ef.batch([g, g])
    assert [ids.tolist() for ids in both.edges()] == [[0, 2, 3, 5], [1, 0, 3, 2]]
    assert both.batch_num_nodes("film").tolist() == [2, 2]
    assert_close(ef.unbatch(both)[1].edges(), g.edges())


def with_field(value):
    g = ef.graph(([0], [1]))
    g.ndata["x"] = value
    return g


@pytest.mark.parametrize(
    ("other", "error", "message"),
    [
        (ef.graph(([0], [1])), KeyError, "graph 1 has no node field 'x'"),
        (with_field(torch.ones(2, 4)), ValueError, r"'x' has rows of torch.float32 \(4,\) in graph 1, but .*\(3,\)"),
        (with_field(torch.ones(2, 3).long()), ValueError, "torch.int64.* in graph 1, but of torch.float32"),
        (ef.graph(([0], [1])).to("meta"), ValueError, "on meta; expected .* on cpu"),
        (ef.heterograph({("a", "r", "b"): ([0], [1])}), ValueError, "graph 1 has the relation"),
        (ef.create_block(([0], [1])), ValueError, "a block can't be batched"),
        ("graph", TypeError, "item 1 is a str"),
    ],
)
def test_unlike_graphs_are_refused(other, error, message):
    with pytest.raises(error, match=message):
        ef.batch([with_field(torch.ones(2, 3)), other])


def test_counts_can_be_declared():
    whole = ef.batch(small_graphs())
    g = ef.graph(whole.edges(), num_nodes=whole.num_nodes())
    parts = ef.unbatch(g, whole.batch_num_nodes(), whole.batch_num_edges())
    assert (len(parts), g.batch_size) == (7, 1)
    g.set_batch_num_nodes(counts := whole.batch_num_nodes())
    assert len(ef.unbatch(g, edge_split=whole.batch_num_edges())) == 7
    g.set_batch_num_edges(whole.batch_num_edges().tolist())
    counts.zero_()
    g.batch_num_nodes().zero_()
    assert_close(ef.sum_nodes(g, whole.ndata["x"]), ef.sum_nodes(whole, "x"))
    assert_close([part.edges() for part in ef.unbatch(g)], [part.edges() for part in parts])


@pytest.mark.parametrize(
    ("nodes", "edges", "error", "message"),
    [
        ([2, 1], [1, 1], ValueError, "add up to 3, but expected 4"),
        ([5, -1], [1, 1], ValueError, "at least 0"),
        ([2.0, 2.0], [1, 1], TypeError, "vector of integers"),
        ([2, 2], [2], ValueError, "node counts for 2 graphs but edge counts for 1"),
        ([1, 3], [1, 1], ValueError, "edge 0 to graph 0, but it runs from a node of graph 0 to one of graph 1"),
    ],
)
def test_untrue_counts_are_refused(nodes, edges, error, message):
    with pytest.raises(error, match=message):
        ef.unbatch(ef.graph(([0, 2], [1, 3])), nodes, edges)


def saved_and_loaded(g, **options):
    torch.save(g, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False, **options)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g)), saved_and_loaded])
def test_copies_keep_the_boundaries(duplicate):
    g = ef.batch(small_graphs())
    assert_same(duplicate(g), g)


def test_loading_onto_a_device_moves_the_whole_graph():
    g = saved_and_loaded(ef.batch(small_graphs()), map_location="meta")
    assert {g.device.type, g.ndata.device.type, g.batch_num_edges().device.type} == {"meta"}


@pytest.mark.parametrize("convert", [lambda mask: mask, lambda mask: mask.unsqueeze(2).float().numpy()])
def test_padded_matrices_give_the_product_that_they_stand_for(convert, with_gradients):
    mask = torch.tensor([[1, 1, 1, 0], [0, 0, 0, 0], [1, 0, 1, 1]]).bool()
    adjacency = (torch.randn(3, 4, 4) * (torch.rand(3, 4, 4) < 0.6)).requires_grad_()
    x = torch.randn(3, 4, 5, requires_grad=True)
    g = ef.from_dense(adjacency, convert(mask), ndata={"x": x})
    assert g.batch_num_nodes().tolist() == [3, 0, 3]
    assert [part.num_edges() for part in ef.unbatch(g)] == g.batch_num_edges().tolist()
    expected = ((adjacency * (adjacency != 0) * mask.unsqueeze(2)).mT @ x)[mask]
    result = ef.ops.u_mul_e_sum(g, g.ndata["x"], g.edata["w"])
    assert_close(with_gradients(result, [adjacency, x]), with_gradients(expected, [adjacency, x]))


def test_one_matrix_is_one_graph():
    g = ef.from_dense(torch.tensor([[0, 2], [0, 0]]), ndata={"x": torch.ones(2, 3)})
    assert ([ids.tolist() for ids in g.edges()], g.edata["w"].tolist(), g.batch_size) == ([[0], [1]], [2], 1)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 3, 4), {}, r"\[graphs, n, n\].*\(2, 3, 4\)"),
        ((2, 3, 3), {"mask": torch.ones(2, 4)}, r"mask of shape \(2, 3\)"),
        ((2, 3, 3), {"mask": torch.full((2, 3), -1e9)}, "1 for a node and 0 for padding"),
        ((2, 3, 3), {"ndata": {"x": torch.ones(6, 5)}}, r"'x' has shape \(6, 5\)"),
    ],
)
def test_bad_matrices_are_refused(shape, options, message):
    with pytest.raises(ValueError, match=message):
        ef.from_dense(torch.ones(shape), **options)


@pytest.mark.parametrize("holder", [list, np.array, torch.tensor, lambda ids: torch.tensor(ids, dtype=torch.int32)])
@pytest.mark.parametrize("num_nodes", [None, 6])
def test_small_graphs_are_made_and_batched_like_any_others(holder, num_nodes):
    ends = holder([0, 3, 1]), holder([2, 2, 4])
    quick = ef.graph(ends, num_nodes=num_nodes)
    general = ef.graph(ends, num_nodes=num_nodes, device="cpu")
    ends[0][0] = 1
    for g in quick, general:
        g.ndata["x"] = torch.arange(g.num_nodes())
    assert_twins(quick, general)
    assert_twins(ef.batch([quick, quick]), ef.batch([general, general], ndata=["x"]))
    for bad in [0, -1, 1], [0, 6, 1]:
        with pytest.raises(ValueError, match="edge 1 has target id"):
            ef.graph((ends[0], holder(bad)), num_nodes=6)
