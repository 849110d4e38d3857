"""Graphs with several types of nodes and edges, beside DGL."""

import copy
import pickle

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
import edgefuse.function as fn
from tests.support.twins import TYPED, assert_twins, twins

FOLLOWS = ("user", "follows", "user")


@pytest.fixture
def both(dgl):
    return twins(dgl, TYPED)


@pytest.fixture
def g(both):
    return both[0]


VIEWS = {
    "whole": lambda lib, g: g,
    "by name": lambda lib, g: g["plays"],
    "by triple": lambda lib, g: g[FOLLOWS],
    "a shared name": lambda lib, g: g[:, "follows", :],
    "into one type": lambda lib, g: g[:, :, "game"],
    "out of one type": lambda lib, g: g["user", :, :],
    "relations": lambda lib, g: g.edge_type_subgraph(["plays", "makes"]),
    "node types": lambda lib, g: lib.node_type_subgraph(g, ["user", "game"]),
    "homogeneous": lambda lib, g: lib.to_homogeneous(g, ndata=["x"], edata=["w"]),
    "without types": lambda lib, g: lib.to_homogeneous(g, store_type=False),
    "there and back": lambda lib, g: lib.to_heterogeneous(lib.to_homogeneous(g, ["x"], ["x"]), g.ntypes, g.etypes),
    "batch": lambda lib, g: lib.batch([g, lib.remove_edges(g, [0], "plays"), g]),
    "unbatch": lambda lib, g: lib.unbatch(lib.batch([lib.add_nodes(g, 2, ntype="game"), g]))[1],
    "slice": lambda lib, g: lib.slice_batch(lib.batch([lib.add_nodes(g, 2, ntype="game"), g]), 1, store_ids=True),
    "pickled": lambda lib, g: pickle.loads(pickle.dumps(g)),
    "copied": lambda lib, g: copy.deepcopy(g),
    "int32": lambda lib, g: g.int(),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_views_and_conversions_agree_with_dgl(dgl, both, view):
    ours, theirs = view(ef, both[0]), view(dgl, both[1])
    assert_twins(ours, theirs)
    for name in ("ndata", "edata", "srcdata", "dstdata"):
        assert_close(dict(getattr(ours, name)), dict(getattr(theirs, name)))
    for query in (
        lambda g: (g.num_nodes(), g.num_edges(), g.num_src_nodes(), g.num_dst_nodes(), g.is_homogeneous, g.etypes),
        lambda g: ([*map(g.get_ntype_id, g.ntypes)], [*map(g.get_etype_id, g.canonical_etypes)], g.batch_size),
        lambda g: ([g.batch_num_nodes(ntype).tolist() for ntype in g.ntypes], sorted(g.metagraph().edges)),
    ):
        assert query(ours) == query(theirs)


def test_a_relation_shares_fields_with_its_parent_except_in_a_scope_of_its_own(both):
    for g in both:
        plays = g["plays"]
        plays.dstdata["a"] = plays.dstdata["x"] + 1
        g.edges["plays"].data["b"] = g.edges["plays"].data["w"]
        with plays.local_scope():
            plays.srcdata["lost"] = plays.srcdata["x"]
            assert "lost" not in g.nodes["user"].data
        with g.local_scope():
            inside = g["makes"]
            inside.srcdata["kept"] = inside.srcdata["x"]
        assert ("b" in plays.edata, "kept" in inside.srcdata) == (True, True)
    assert_twins(*both)


def test_fields_can_be_set_and_deleted_by_type(both):
    for g in both:
        g.ndata["y"] = {"game": g.ndata["x"]["game"] * 2}
        g.edata["y"] = {"plays": g.edges["plays"].data["x"], FOLLOWS: g.edges[FOLLOWS].data["w"]}
        assert (len(g.ndata.pop("w")), g.ndata["w"], sorted(g.edata)) == (3, {}, ["w", "x", "y"])
    assert_twins(*both)


def test_typed_blocks_agree_with_dgl(dgl):
    data = {("user", "plays", "game"): ([0, 3], [1, 1]), FOLLOWS: ([2, 1, 3], [0, 1, 1])}
    pair = [lib.create_block(data, {"user": 5, "game": 3}, {"user": 2, "game": 3}) for lib in (ef, dgl)]
    x = torch.randn(5, 2)
    for lib, block in zip((ef, dgl), pair, strict=True):
        block.srcnodes["user"].data["x"] = x
        block.multi_update_all(dict.fromkeys(data, (lib.function.copy_u("x", "m"), lib.function.sum("m", "y"))), "sum")
        block["follows"].update_all(lib.function.copy_u("x", "m"), lib.function.max("m", "x"))
        assert (block.num_src_nodes("user"), block.num_nodes("DST/user"), block.num_dst_nodes()) == (5, 2, 5)
    assert_twins(*pair)
    assert_twins(pair[0]["follows"], pair[1]["follows"])
    assert_twins(pair[0].local_var(), pickle.loads(pickle.dumps(pair[0])))
    assert_twins(ef.block_to_graph(pair[0]), dgl.block_to_graph(pair[1]))


def spread(nodes):
    return {"y": nodes.mailbox["m"].sum(1) * len(nodes.ntype) + nodes.data["x"]}


def gap(edges):
    return {"m": (edges.src["x"] - edges.dst["x"]).tanh() * len(edges.canonical_etype[1])}


def doubled(nodes):
    return {"z": nodes.data["y"] * 2 + len(nodes.ntype)}


def mixed(f, update=()):
    return {
        "plays": (f.u_mul_e("x", "w", "m"), f.mean("m", "y"), *update),
        "makes": (gap, spread, *update),
        "suits": (f.copy_u("x", "m"), f.sum("m", "other")),
        FOLLOWS: (gap, f.sum("m", "y")),
    }


STEPS = {
    "sum of all": lambda f, g: g.update_all(f.u_mul_e("x", "w", "m"), f.sum("m", "y")),
    "one relation": lambda f, g: g.update_all(gap, spread, doubled, etype="makes"),
    "all edges": lambda f, g: g.apply_edges(f.u_dot_v("x", "x", "y")),
    "some edges": lambda f, g: g.apply_edges(gap, [0], etype="plays"),
    "nodes": lambda f, g: g.apply_nodes(lambda nodes: {"y": nodes.data["x"] * len(nodes.ntype)}, ntype="studio"),
    "sum": lambda f, g: g.multi_update_all(mixed(f), "sum", doubled),
    "mean": lambda f, g: g.multi_update_all(mixed(f, [doubled]), "mean"),
    "stack": lambda f, g: g.multi_update_all(mixed(f), "stack"),
    "custom": lambda f, g: g.multi_update_all(mixed(f), lambda parts: torch.cat(parts, 1) * 2),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_messages_and_their_gradients_agree_with_dgl(dgl, both, step):
    inputs = [rows.requires_grad_() for data in (both[0].ndata, both[0].edata) for rows in data["x"].values()]
    gradients = []
    for lib, g in zip((ef, dgl), both, strict=True):
        step(lib.function, g)
        loss = sum(rows.sin().sum() for data in (g.ndata, g.edata) for name in data for rows in data[name].values())
        gradients.append(torch.autograd.grad(loss, inputs))
    assert_twins(*both)
    assert_close(*gradients)


@pytest.mark.parametrize("reducer", ["max", "min", "mean"])
def test_all_relations_together_act_as_one(g, reducer, with_gradients):
    sign = -1 if reducer == "max" else 1  # so that a zero from a silent relation would win
    inputs = [rows.requires_grad_() for rows in g.ndata["x"].values()]
    g.ndata["x"] = {ntype: rows.abs() * sign for ntype, rows in g.ndata["x"].items()}
    plain, functions = ef.to_homogeneous(g, ndata=["x"]), (fn.copy_u("x", "m"), getattr(fn, reducer)("m", "y"))
    plain.update_all(*functions)
    g.update_all(*functions)
    expected, result = plain.ndata["y"][plain.ndata[ef.NTYPE] != 1], torch.cat(list(g.ndata["y"].values()))
    assert_close(result, expected)
    if reducer != "mean":
        g.multi_update_all(dict.fromkeys(g.canonical_etypes, functions), reducer)
        assert_close(torch.cat(list(g.ndata["y"].values())), expected)
    assert_close(*(torch.autograd.grad(y.sin().sum(), inputs, retain_graph=True) for y in (result, expected)))


def test_readouts_take_a_type(dgl):
    pairs = [twins(dgl, TYPED) for _ in range(3)]
    results = []
    for lib, graphs in zip((ef, dgl), zip(*pairs, strict=True), strict=True):
        g = lib.batch(list(graphs))
        results.append((lib.mean_nodes(g, "x", ntype="game"), lib.sum_edges(g, "x", "w", etype="plays")))
    assert_close(*results)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: g.edges(), ValueError, "etype must name one of"),
        (lambda g: g.num_edges("follows"), ValueError, "etype must name one of.*got 'follows'"),
        (lambda g: g["nothing"], ValueError, "matches none of the relations"),
        (lambda g: g.nodes(), ValueError, "ntype must be one of"),
        (lambda g: g.subgraph([0]), ValueError, "ntype must be one of"),
        (lambda g: g.node_type_subgraph(["studio"]), ValueError, "leave none"),
        (lambda g: g.ndata.update(y=torch.ones(3)), TypeError, "as a dict by type"),
        (lambda g: g.ndata.update(y={"user": g.nodes("user"), "game": torch.ones(99)}), ValueError, "expected . rows"),
        (lambda g: g.update_all(gap, spread), ValueError, "use multi_update_all"),
        (lambda g: g.multi_update_all(mixed(fn), "median"), ValueError, "cross_reducer must be one of"),
        (lambda g: g.multi_update_all({"plays": (gap,)}, "sum"), TypeError, r"expected \(message, reduce\)"),
        (lambda g: ef.to_homogeneous(g, ndata=["y"]), KeyError, "no node field 'y'"),
        (lambda g: ef.batch([g, g["plays"]]), ValueError, "graph 1 has the relations"),
        (lambda g: g.add_self_loop(etype="plays"), ValueError, "same nodes"),
        (lambda g: ef.heterograph({"plays": ([0], [0])}), TypeError, "source type, name, target type"),
    ],
)
def test_mistakes_are_named_and_are_dgl_errors_too(g, call, error, message):
    with pytest.raises(error, match=message) as caught:
        call(g)
    assert isinstance(caught.value, ef.DGLError)
    assert sorted(g.ndata) == ["w", "x"]
