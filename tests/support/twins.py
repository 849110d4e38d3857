"""The same random graph in edgefuse and in DGL, and all that a user can read from one."""

import torch
from torch.testing import assert_close

import edgefuse as ef

PLAIN = [("_N", "_E", "_N")]
TYPED = [
    ("user", "plays", "game"),
    ("user", "follows", "user"),
    ("studio", "makes", "game"),
    ("game", "suits", "user"),
    ("studio", "follows", "user"),
]


def twins(dgl, etypes, idtype=torch.int64, nodes=7, edges=14):
    """Drawn from PyTorch's generator. Every type has the fields "x" and "w"."""
    counts = {ntype: int(torch.randint(2, nodes, ())) for ntype in sorted({n for etype in etypes for n in etype[::2]})}
    data = {}
    for etype in etypes:
        size = (int(torch.randint(1, edges, ())),)
        data[etype] = torch.randint(counts[etype[0]], size), torch.randint(counts[etype[2]], size)
    pair = [library.heterograph(data, counts, idtype=idtype) for library in (ef, dgl)]
    for view, types in (("nodes", counts), ("edges", etypes)):
        for key in types:
            count = getattr(pair[0], f"num_{view}")(key)
            fields = {"x": torch.randn(count, 3, dtype=torch.float64), "w": torch.randn(count, 1, dtype=torch.float64)}
            for g in pair:
                getattr(g, view)[key].data.update(fields)
    return pair


def names(g):
    return g.ntypes, g.canonical_etypes, g.srctypes, g.dsttypes, g.idtype, g.is_block, g.is_unibipartite


def fields(data):
    """In a graph of int32 ids, DGL stores some old ids as int32 and some as int64."""
    return {name: rows.long() if name in (ef.NID, ef.NTYPE) else rows for name, rows in data.items()}


def contents(g):
    sides = [(g.srcnodes, g.srctypes), (g.dstnodes, g.dsttypes)]
    return {
        "nodes": [{ntype: (view(ntype), fields(view[ntype].data)) for ntype in types} for view, types in sides],
        "edges": {etype: (g.edges(etype=etype), fields(g.edges[etype].data)) for etype in g.canonical_etypes},
    }


def assert_twins(ours, theirs, msg=None):
    assert names(ours) == names(theirs)
    assert_close(contents(ours), contents(theirs), msg=msg)
