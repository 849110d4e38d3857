import threading

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from edgefuse import EID, NID, to_block
from edgefuse.dataloading import (
    BlockSampler,
    DataLoader,
    NeighborSampler,
    as_edge_prediction_sampler,
    negative_sampler,
    sampled_loader,
)
from edgefuse.sampling import sample_neighbors


class OwnSampler(BlockSampler):
    def sample_blocks(self, g, seed_nodes, exclude_eids=None):
        frontier = sample_neighbors(g, seed_nodes, int(torch.randint(1, 5, ())), exclude_edges=exclude_eids)
        block = to_block(frontier, seed_nodes)
        return block.srcdata[NID], seed_nodes, [block]


def own_negatives(g, ids):
    return g.edges()[0][ids], torch.randint(g.num_nodes(), ids.shape)


SAMPLERS = {
    "nodes": NeighborSampler([2, 3], prefetch_node_feats=["x"], prefetch_edge_feats=["w"]),
    "own": OwnSampler(),
    "edges": as_edge_prediction_sampler(NeighborSampler([2]), "self", negative_sampler=negative_sampler.Uniform(2)),
    "own negatives": as_edge_prediction_sampler(OwnSampler(), negative_sampler=own_negatives),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_seed_fixes_batches_and_the_models_draws_for_any_number_of_workers(skewed, name):
    def run(seed, workers):
        torch.manual_seed(seed)
        loader = DataLoader(skewed, range(90), SAMPLERS[name], batch_size=16, shuffle=True, num_workers=workers)
        return [[(batch[0].tolist(), torch.rand(()).item()) for batch in loader] for _ in range(2)]

    first = run(1, 0)
    assert first == run(1, 1) == run(1, 3) != run(2, 0)
    assert first[0][0][0] != first[1][0][0]


def test_a_generator_of_its_own_leaves_pytorchs_alone(skewed):
    def run():
        loader = DataLoader(skewed, [0, 1], SAMPLERS["own"], generator=torch.Generator().manual_seed(3))
        return [batch[0].tolist() for batch in loader]

    before = torch.get_rng_state()
    assert run() == run()
    assert torch.equal(before, torch.get_rng_state())


def test_a_subclass_samples_its_own_way(skewed):
    class Doubled(NeighborSampler):
        def sample_blocks(self, g, seed_nodes, exclude_eids=None):
            return super().sample_blocks(g, 2 * seed_nodes, exclude_eids)

    assert [batch[1].item() for batch in DataLoader(skewed, [3, 4], Doubled([1]))] == [6, 8]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [16, 16, 1]), (True, [16, 16])])
def test_unshuffled_loading_keeps_its_order(skewed, workers, drop_last, sizes):
    seeds = torch.randint(200, (33,))
    loader = DataLoader(skewed, seeds, NeighborSampler([2]), batch_size=16, drop_last=drop_last, num_workers=workers)
    outputs = [batch[1] for batch in loader]
    assert (len(loader), list(map(len, outputs))) == (len(sizes), sizes)
    assert torch.equal(torch.cat(outputs), seeds[: sum(sizes)])


@pytest.mark.parametrize("workers", [0, 2])
def test_errors_reach_the_caller_and_workers_end(skewed, workers):
    with pytest.raises(ValueError, match="node id 200 is out of range"):
        list(DataLoader(skewed, [0, 1, 200], NeighborSampler([2]), num_workers=workers))
    with pytest.raises(KeyError, match="no source node field 'y'"):
        list(DataLoader(skewed, [0], NeighborSampler([2], prefetch_node_feats=["y"]), num_workers=workers))
    next(iter(DataLoader(skewed, range(99), NeighborSampler([2]), num_workers=workers)))
    for thread in threading.enumerate():
        if thread.name.startswith("edgefuse-sampler"):
            thread.join(10)
            assert not thread.is_alive()


def test_a_planned_batch_is_of_the_graph_as_it_was(skewed):
    job, expected = (NeighborSampler([3]).plan(skewed, 7, [150]) for _ in range(2))
    expected = expected()[2][0].srcdata["x"]
    skewed.remove_nodes(range(190))
    assert_close(job()[2][0].srcdata["x"], expected)


def test_batches_go_to_the_device(skewed):
    inputs, positive, negative, [block] = next(iter(DataLoader(skewed, [0], SAMPLERS["edges"], device="meta")))
    tensors = inputs, positive.edata["w"], negative.ndata[NID], block.srcdata["x"]
    assert {part.device.type for part in (*tensors, block)} == {"meta"}


def as_rank(monkeypatch, rank, ranks):
    for name, value in {"is_initialized": True, "get_rank": rank, "get_world_size": ranks}.items():
        monkeypatch.setattr(sampled_loader.dist, name, lambda value=value: value)


@pytest.mark.parametrize("count", [2, 24, 25, 29])
def test_ranks_share_the_batches_of_one_process(skewed, monkeypatch, count):
    def epoch(rank, ranks, number):
        as_rank(monkeypatch, rank, ranks)
        options = {"use_ddp": True, "batch_size": 12 // ranks, "shuffle": True}
        loader = DataLoader(skewed, range(count), NeighborSampler([2, 2]), **options)
        loader.set_epoch(number)
        return [(outputs.tolist(), set(blocks[0].edata[EID].tolist())) for _, outputs, blocks in loader]

    steps = list(zip(*(epoch(rank, 3, 5) for rank in range(3)), strict=True))
    assert sorted(node for step in steps for nodes, _ in step for node in nodes) == list(range(count))
    assert count < 3 or all(nodes for step in steps for nodes, _ in step)
    assert set.union(*(edges for _, edges in steps[0])) == epoch(0, 1, 5)[0][1] != epoch(0, 1, 6)[0][1]


def two_way(g):
    u, v = g.edges()
    return ef.graph((torch.cat([u, v]), torch.cat([v, u])), num_nodes=200), torch.arange(3000).roll(1500)


@pytest.mark.parametrize("exclude", [None, "self", "reverse_id", lambda ids: ids + 1])
def test_edge_batches_leave_out_what_is_asked_and_nothing_else(skewed, exclude):
    (g, reverses), ids = two_way(skewed), torch.tensor([7, 2000, 31])
    g.edata["label"] = torch.arange(3000) * 2
    sampler = as_edge_prediction_sampler(
        NeighborSampler([-1, -1]), exclude, reverses, None, negative_sampler.Uniform(3)
    )
    [(inputs, positive, negative, blocks)] = DataLoader(g, ids, sampler, batch_size=3)
    nodes, (u, v) = positive.ndata[NID], g.edges()
    assert_close((nodes, nodes, inputs), (negative.ndata[NID], blocks[1].dstdata[NID], blocks[0].srcdata[NID]))
    assert_close([nodes[ends] for ends in positive.edges()], [u[ids], v[ids]])
    assert_close((positive.edata[EID], positive.edata["label"]), (ids, 2 * ids))
    assert torch.equal(nodes[negative.edges()[0]], u[ids].repeat_interleave(3))
    gone = {None: ids[:0], "self": ids, "reverse_id": torch.cat([ids, reverses[ids]])}.get(exclude, ids + 1)
    for block in blocks:
        arriving = torch.isin(v, block.dstdata[NID]).nonzero().flatten()
        assert torch.equal(block.edata[EID].sort().values, arriving[~torch.isin(arriving, gone)])


def test_negative_pairs():
    g = ef.graph(([0, 1, 2, 0], [1, 2, 3, 2]))
    sources, targets = negative_sampler.Uniform(4000)(g, [2])
    assert sources.unique().tolist() == [2]
    assert_close(targets.bincount() / 4000, torch.full((4,), 0.25), atol=0.03, rtol=0)
    absent = [[0, 3], [1, 0], [1, 3], [2, 0], [2, 1], [3, 0], [3, 1], [3, 2]]
    assert sorted(torch.stack(negative_sampler.GlobalUniform(20)(g, [0])).T.tolist()) == absent
    pairs, counts = torch.stack(negative_sampler.GlobalUniform(3000, False, True)(g, [0, 1])).unique(
        dim=1, return_counts=True
    )
    assert pairs.T.tolist() == sorted(absent + [[node, node] for node in range(4)])
    assert_close(counts / 6000, torch.full((12,), 1 / 12), atol=0.015, rtol=0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g, s: DataLoader(g, [0], s, batch_size=0), ValueError, "batch_size"),
        (lambda g, s: DataLoader(g, [0], s, shufle=True), TypeError, "no argument 'shufle'"),
        (lambda g, s: DataLoader(g, g.nodes() > 3, s), TypeError, "must be integers"),
        (lambda g, s: as_edge_prediction_sampler(s, "reverse"), ValueError, "exclude"),
        (lambda g, s: as_edge_prediction_sampler(s, "reverse_id"), ValueError, "needs reverse_eids"),
        (lambda g, s: as_edge_prediction_sampler(s, "reverse_id", [1, 0]).sample(g, [0]), ValueError, "each of 1500"),
        (lambda g, s: as_edge_prediction_sampler(s).sample(g, [1500]), ValueError, "edge id 1500"),
        (
            lambda g, s: as_edge_prediction_sampler(s, negative_sampler=lambda *_: ([0], [200])).sample(g, [0]),
            ValueError,
            "node id 200",
        ),
    ],
)
def test_bad_input(skewed, call, error, message):
    with pytest.raises(error, match=message):
        call(skewed, NeighborSampler([2]))
