import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
import edgefuse.function as fn
from edgefuse import EID, NID
from edgefuse.dataloading import DataLoader, NeighborSampler, as_edge_prediction_sampler, negative_sampler

COUNTS = {"user": 20, "film": 9, "tag": 3}
LIKES, LIKED, FOLLOWS = ("user", "likes", "film"), ("film", "liked", "user"), ("user", "follows", "user")


def make(library):
    generator = torch.Generator().manual_seed(0)
    users, films, fans, stars = (torch.randint(count, (60,), generator=generator) for count in (20, 9, 20, 20))
    tagged = torch.tensor([0, 2]), torch.tensor([4, 4])
    edges = {LIKES: (users, films), LIKED: (films, users), FOLLOWS: (fans, stars), ("tag", "marks", "film"): tagged}
    g = library.heterograph(edges, COUNTS)
    g.ndata["h"] = {ntype: torch.randn(count, 3, generator=generator) for ntype, count in COUNTS.items()}
    return g


def edges_of(block, etype):
    (u, v), ids = block.edges(etype=etype), block.edges[etype].data[EID]
    ends = block.srcnodes[etype[0]].data[NID][u], block.dstnodes[etype[2]].data[NID][v]
    return sorted(torch.stack([*ends, ids], 1).tolist())


def test_blocks_are_dgls(dgl):
    seeds, fanouts = {"film": torch.tensor([4, 1])}, [-1, {"likes": -1, "liked": 0, "follows": 0, "marks": -1}]
    found = []
    for library in (ef, dgl):
        g = make(library)
        inputs, _, blocks = library.dataloading.NeighborSampler(fanouts, fused=False).sample(g, seeds)
        frontier = library.sampling.sample_neighbors(g, seeds, fanouts[1])
        sizes = library.to_block(frontier, seeds)
        found.append(
            (
                {ntype: sorted(ids.tolist()) for ntype, ids in inputs.items()},
                [edges_of(block, etype) for block in blocks for etype in g.canonical_etypes],
                [(sizes.num_src_nodes(ntype), sizes.num_dst_nodes(ntype)) for ntype in COUNTS],
            )
        )
    assert found[0] == found[1]


def test_full_fanout_gives_the_whole_graphs_result():
    def step(graph):
        graph.multi_update_all({etype: (fn.copy_u("h", "m"), fn.mean("m", "out")) for etype in graph.etypes}, "sum")
        return graph.dstdata["out"]

    g, seeds = make(ef), {"user": torch.arange(20), "film": torch.tensor([8, 4, 0])}
    sampler = NeighborSampler([-1], prefetch_node_feats={"user": ["h"]})
    expected, seen = step(g.local_var()), {ntype: [] for ntype in seeds}
    for _, outputs, [block] in DataLoader(g, seeds, sampler, batch_size=6, shuffle=True, num_workers=1):
        for ntype in seeds:
            assert_close(step(block)[ntype], expected[ntype][outputs[ntype]])
            seen[ntype] += outputs[ntype].tolist()
    assert {ntype: sorted(ids) for ntype, ids in seen.items()} == {"user": list(range(20)), "film": [0, 4, 8]}


@pytest.mark.parametrize("negatives", [negative_sampler.Uniform(2), negative_sampler.GlobalUniform(2)])
def test_reverse_types_are_left_out(negatives):
    g, ids = make(ef), [3, 40]
    sampler = as_edge_prediction_sampler(NeighborSampler([-1]), "reverse_types", None, {"likes": "liked"}, negatives)
    [(_, positive, negative, [block])] = DataLoader(g, {"likes": ids}, sampler, batch_size=2)
    assert [graph.num_edges("likes") for graph in (positive, negative)] == [2, 4] == [2, negative.num_edges()]
    assert_close(positive.ndata[NID], block.dstdata[NID])
    for etype in (LIKES, LIKED, FOLLOWS):
        arriving = g.in_edges(block.dstdata[NID][etype[2]], "eid", etype).tolist()
        assert sorted(block.edata[EID][etype].tolist()) == sorted(set(arriving) - set(ids if etype != FOLLOWS else []))


def test_outward_blocks_turn_their_relations_round():
    g = make(ef)
    [block] = NeighborSampler([-1], edge_dir="out").sample(g, {"tag": [2]})[2]
    assert edges_of(block, ("film", "marks", "tag")) == [[4, 2, 1]]


@pytest.mark.parametrize(
    ("seeds", "fanout", "message"),
    [
        ([0], 1, "a dict by node type"),
        ({"cat": [0]}, 1, "cat"),
        ({"tag": [3]}, 1, "id 3"),
        ({}, {"likes": 1}, "none for"),
    ],
)
def test_bad_input(seeds, fanout, message):
    with pytest.raises(ef.DGLError, match=message):
        NeighborSampler([fanout]).sample(make(ef), seeds)
