"""Seeded sequences of operations give the graphs, the answers and the gradients that DGL gives."""

import math
import random

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from tests.support.twins import PLAIN, TYPED, assert_twins, twins


class Draws:
    """Arguments that fit a graph. Two of these with one seed draw the same for a graph and its twin."""

    def __init__(self, g, seed):
        self.g, self.random = g, random.Random(seed)
        self.etype = self.random.choice(g.canonical_etypes)
        self.source, _, self.target = self.etype
        self.loops = self.random.choice([etype for etype in g.canonical_etypes if etype[0] == etype[2]])

    def flag(self):
        return self.random.random() < 0.5

    def some(self, count, share=0.8):
        return torch.tensor(self.random.sample(range(count), math.ceil(count * share)), dtype=self.g.idtype)

    def any(self, count, size=4):
        return torch.tensor(self.random.choices(range(count), k=size), dtype=self.g.idtype)

    def nodes(self, ntype, share=0.8):
        return self.some(self.g.num_nodes(ntype), share)

    def edges(self, share=0.8):
        return self.some(self.g.num_edges(self.etype), share)

    def nodes_by_type(self, share=0.8):
        return {ntype: self.nodes(ntype, share) for ntype in self.g.ntypes}

    def edges_by_type(self):
        return {etype: self.some(self.g.num_edges(etype)) for etype in self.g.canonical_etypes}

    def pairs(self, more=0):
        return self.any(self.g.num_nodes(self.source) + more), self.any(self.g.num_nodes(self.target) + more)


def in_order(lib, g, key):
    """Where DGL's order of edges is its own affair."""
    edges = {etype: key(etype).argsort(stable=True).to(g.idtype) for etype in g.canonical_etypes}
    return lib.edge_subgraph(g, edges, relabel_nodes=False, store_ids=False)


def without_nodes(lib, g, d):
    g = lib.remove_nodes(g, d.nodes(d.target, 0.1), d.target, store_ids=True)
    return in_order(lib, g, lambda etype: g.edges[etype].data[lib.EID])


def in_place(lib, g, d):
    g = g.clone()
    g.add_nodes(1, {"x": torch.ones(1, 3).double()}, d.source)
    g.add_edges(*d.pairs(), {"w": torch.ones(4, 1).double()}, d.etype)
    g.remove_edges(d.edges(0.1), d.etype)
    return g


def through_plain(lib, g, d):
    plain = lib.to_homogeneous(g, ["x", "w"], ["x", "w"])
    return lib.to_heterogeneous(plain, g.ntypes, g.etypes)


EDITS = {
    "add_nodes": lambda lib, g, d: lib.add_nodes(g, 2, ntype=d.target),
    "add_edges": lambda lib, g, d: lib.add_edges(g, *d.pairs(more=1), etype=d.etype),
    "remove_nodes": without_nodes,
    "remove_edges": lambda lib, g, d: lib.remove_edges(g, d.edges(0.2), d.etype, store_ids=d.flag()),
    "in place": in_place,
    "add_self_loop": lambda lib, g, d: lib.add_self_loop(g, ["x"], 2.0, etype=d.loops),
    "remove_self_loop": lambda lib, g, d: lib.remove_self_loop(g, d.loops),
    "node_subgraph": lambda lib, g, d: g.subgraph(d.nodes_by_type(), relabel_nodes=d.flag()),
    "edge_subgraph": lambda lib, g, d: g.edge_subgraph(d.edges_by_type(), relabel_nodes=d.flag()),
    "in_subgraph": lambda lib, g, d: g.in_subgraph(d.nodes_by_type(), relabel_nodes=d.flag()),
    "out_subgraph": lambda lib, g, d: g.out_subgraph(d.nodes_by_type(), relabel_nodes=d.flag()),
    "khop_in_subgraph": lambda lib, g, d: g.khop_in_subgraph(d.nodes_by_type(0.2), 2)[0],
    "khop_out_subgraph": lambda lib, g, d: g.khop_out_subgraph(d.nodes_by_type(0.4), 1, relabel_nodes=False),
    "compact_graphs": lambda lib, g, d: lib.compact_graphs(g, d.nodes_by_type(0.1)),
    "reverse": lambda lib, g, d: g.reverse(copy_edata=True).reverse(copy_edata=True),
    "add_reverse_edges": lambda lib, g, d: lib.add_reverse_edges(g, None, True, True, True, d.flag()),
    "to_simple": lambda lib, g, d: g.to_simple(copy_edata=True),
    "to_heterogeneous": through_plain,
    "unbatch": lambda lib, g, d: lib.unbatch(lib.batch([g, g, g]))[1],
    "merge": lambda lib, g, d: lib.merge([g, lib.add_nodes(g, 1, ntype=d.target)]),
    "astype": lambda lib, g, d: g.int() if d.flag() else g.long(),
}

QUERIES = {
    "degrees": lambda g, d: (g.in_degrees(etype=d.etype), g.out_degrees(d.nodes(d.source), d.etype)),
    "in_edges": lambda g, d: g.in_edges(d.any(g.num_nodes(d.target)), "all", d.etype),
    "out_edges": lambda g, d: g.out_edges(d.any(g.num_nodes(d.source)), "all", d.etype),
    "neighbours": lambda g, d: (g.successors(0, d.etype), g.predecessors(g.num_nodes(d.target) - 1, d.etype)),
    "edge_ids": lambda g, d: g.edge_ids(*g.find_edges(d.edges(), d.etype), etype=d.etype),
    "has": lambda g, d: (g.has_edges_between(*d.pairs(), d.etype), g.has_nodes(d.any(20), d.source), g.is_multigraph),
    "filter_nodes": lambda g, d: g.filter_nodes(lambda n: n.data["w"][:, 0] > 0, d.nodes(d.source), d.source),
    "filter_edges": lambda g, d: g.filter_edges(lambda e: (e.src["x"] > e.data["x"]).any(1), etype=d.etype),
    "adj": lambda g, d: (g.adj_external(d.flag(), etype=d.etype).to_dense(), g.adj_tensors("csc", d.etype)),
    "scipy": lambda g, d: g.adj_external(d.flag(), scipy_fmt="csr", etype=d.etype).toarray().astype(int),
    "inc": lambda g, d: (g.inc("in", etype=d.etype).to_dense(), g.inc("both", etype=d.loops).to_dense()),
}


def functions(lib, d):
    message = lib.function.u_mul_e("x", "w", "m") if d.flag() else lambda e: {"m": (e.src["x"] - e.dst["w"]).tanh()}
    reduce = lib.function.mean("m", "x") if d.flag() else lambda nodes: {"x": nodes.mailbox["m"].sin().sum(1)}
    return message, reduce, (lambda nodes: {"x": nodes.data["x"] * nodes.data["w"]}) if d.flag() else None


STEPS = {
    "update_all": lambda lib, g, d: g.update_all(*functions(lib, d), etype=d.etype),
    "multi": lambda lib, g, d: g.multi_update_all({e: functions(lib, d) for e in g.canonical_etypes}, "sum"),
    "pull": lambda lib, g, d: g.pull(d.nodes(d.target), *functions(lib, d), etype=d.etype),
    "push": lambda lib, g, d: g.push(d.nodes(d.source), *functions(lib, d), etype=d.etype),
    "send_and_recv": lambda lib, g, d: g.send_and_recv(d.edges(), *functions(lib, d), etype=d.etype),
    "apply_edges": lambda lib, g, d: g.apply_edges(lib.function.u_add_v("x", "x", "x"), d.edges(), d.etype),
}


def gradients(g, inputs):
    rows = [g.nodes[t].data["x"] for t in g.ntypes] + [g.edges[t].data["x"] for t in g.canonical_etypes]
    return torch.autograd.grad(sum(x.sin().sum() for x in rows), inputs, retain_graph=True, materialize_grads=True)


@pytest.mark.cases(150, sample=10)
@pytest.mark.parametrize("etypes", [PLAIN, TYPED], ids=["plain", "typed"])
def test_a_sequence_of_operations_agrees_with_dgl(dgl, etypes, seed):
    torch.manual_seed(seed)
    choices = random.Random(seed)
    pair = twins(dgl, etypes, choices.choice([torch.int32, torch.int64]), nodes=9, edges=30)
    frames = [*pair[0].all_node_frames(), *(relation.edata for relation in pair[0].relations)]
    inputs = [rows.requires_grad_() for frame in frames for rows in frame.values()]
    for _ in range(8):
        edit, query, step = (choices.choice(list(table)) for table in (EDITS, QUERIES, STEPS))
        draws, trail = choices.random(), f"{edit}, {query}, {step}: {{}}".format
        pair = [EDITS[edit](lib, g, Draws(g, draws)) for lib, g in zip((ef, dgl), pair, strict=True)]
        assert_twins(*pair, trail)
        if not all(map(pair[0].num_edges, pair[0].canonical_etypes)):  # DGL skips custom functions then
            break
        answers = [QUERIES[query](g, Draws(g, draws)) for g in pair]
        assert_close(*answers, check_dtype=query not in ("adj", "filter_edges"), msg=trail)  # DGL strays from idtype
        for lib, g in zip((ef, dgl), pair, strict=True):
            STEPS[step](lib, g, Draws(g, draws))
        assert_twins(*pair, trail)
    assert_close(*(gradients(g, inputs) for g in pair))
