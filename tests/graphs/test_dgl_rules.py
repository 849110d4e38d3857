"""Programs that depend on one of DGL's own rules give DGL's result while edgefuse stands in for it."""

import pickle

import pytest
import scipy.sparse
import torch
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.dataloading import PackedGraphs
from edgefuse.graphs import dgl_rules
from tests.support.twins import assert_twins


@pytest.fixture(autouse=True)
def standing_in(monkeypatch):
    monkeypatch.setattr(dgl_rules, "apply", True)


def path(lib, count):
    g = lib.graph((torch.arange(count - 1), torch.arange(1, count)))
    g.ndata["x"], g.edata["w"] = torch.arange(count)[:, None] - 9.0, torch.arange(count - 1) + 2.0
    return g


def edges_added_to_a_batch(lib):
    g = lib.add_edges(lib.batch([path(lib, 3), path(lib, 2)]), [0], [2])
    g = lib.add_self_loop(lib.add_reverse_edges(g, copy_edata=True))
    return g.edges(), g.edata["w"], lib.remove_self_loop(g).edges(), g.line_graph().num_edges()


def masked_maxima(lib):
    g, fn = path(lib, 3), lib.function
    g.ndata["x"][0] = -torch.inf
    g.update_all(fn.copy_u("x", "m"), fn.max("m", "y"))
    g.multi_update_all({"_E": (fn.copy_u("x", "m"), fn.max("m", "z"))}, "max")
    g.ndata["masked"] = torch.full((3, 1), -torch.inf)
    runs = lib.ops.segment_reduce(torch.tensor([1, 2]), g.ndata["x"], "max")
    return dict(g.ndata), lib.max_nodes(g, "masked"), runs, lib.topk_nodes(g, "x", 3)


def maxima_over_relations(lib):
    g, fn = lib.heterograph({("a", "x", "a"): ([0], [1]), ("a", "y", "a"): ([1], [0])}), lib.function
    g.ndata["x"] = -torch.ones(2)
    for name in ("sum", "max"):
        g.multi_update_all(dict.fromkeys("xy", (fn.copy_u("x", "m"), getattr(fn, name)("m", name))), "max")
    return dict(g.ndata)


def edit_in_a_scope(lib):
    g = path(lib, 3)
    with g.local_scope():
        g.ndata["x"] = g.ndata["y"] = torch.ones(3)
        g.remove_edges([0])
    return g.edges(), dict(g.ndata), len(g.edata)


def ids_in_a_subgraph(lib):
    g = path(lib, 5).subgraph([2, 3, 4])
    g.update_all(
        lib.function.copy_u("x", "m"),
        lambda nodes: {"reduced": nodes.nodes()},
        lambda nodes: {"both": nodes.data["reduced"] * 10 + nodes.nodes()},
    )
    return g.ndata["both"]


def dtypes_beside_narrow_ids(lib):
    both = lib.batch([path(lib, 3).int(), path(lib, 2).int()])
    typed = lib.heterograph({("a", "x", "b"): ([0, 1], [1, 1])}, idtype=torch.int32)
    plain = lib.to_homogeneous(typed)
    again = lib.to_heterogeneous(plain, typed.ntypes, typed.etypes)
    counts = both.batch_num_nodes(), both.batch_num_edges()
    return counts, dict(plain.ndata), dict(plain.edata), dict(again.edata), lib.khop_in_subgraph(both, [2], 1)[1]


def mask_of_another_length(lib):
    return [path(lib, 3).subgraph(torch.tensor(mask).bool()).ndata["x"] for mask in ([0, 1], [0, 1, 1, 0])]


def types_of_a_matrix(lib):
    g = lib.bipartite_from_scipy(scipy.sparse.eye(2, 3), "user", "plays", "game")
    g = pickle.loads(pickle.dumps(lib.batch([g, g])))
    return g.get_ntype_id("user"), lib.to_homogeneous(g).edges()


PROGRAMS = [
    *(edges_added_to_a_batch, masked_maxima, maxima_over_relations, edit_in_a_scope, ids_in_a_subgraph),
    *(dtypes_beside_narrow_ids, mask_of_another_length, types_of_a_matrix),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_result_is_dgls(dgl, program):
    assert_close(program(ef), program(dgl))


def test_a_batch_whose_new_edges_come_last_still_holds_its_graphs():
    graphs = [path(ef, 3), path(ef, 2)]
    looped, expected = ef.add_self_loop(ef.batch(graphs)), [ef.add_self_loop(g) for g in graphs]
    assert ef.sum_nodes(looped, "x").shape == (2, 1)
    for found in (ef.unbatch(looped), PackedGraphs.of([looped]), [ef.slice_batch(looped, i) for i in (0, 1)]):
        for pair in zip(found, expected, strict=True):
            assert_twins(*pair)
