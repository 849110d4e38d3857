"""Graphs reach processes that inherit no memory."""

import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
import torch.multiprocessing as mp
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.dataloading import GraphDataLoader, PackedGraphs
from tests.support.twins import assert_twins

pytestmark = pytest.mark.sampled


class Crystal(ef.Graph):
    pass


def with_fields(g):
    g.ndata["x"], g.edata["w"] = torch.randn(g.num_nodes(), 2), torch.randn(g.num_edges()).bfloat16()
    return g


def every_kind():
    small, large = with_fields(ef.rand_graph(5, 9)), with_fields(ef.rand_graph(40_000, 140_000))
    typed = ef.heterograph({("a", "ab", "b"): ([0, 2], [1, 0]), ("b", "ba", "a"): ([], [])}).int()
    typed.nodes["a"].data["seen"] = torch.eye(3, dtype=torch.bool)[:, 1]
    messages = large.local_var()
    messages.apply_edges(lambda edges: {"m": edges.src["x"] * edges.dst["x"]})
    return {
        "graphs": [small, large, typed, messages, ef.Graph(), Crystal(([0], [1])), ef.batch([small, small])],
        "blocks": [ef.create_block(([0, 2], [1, 0])), ef.to_block(large)],
        "packed": [PackedGraphs.of([small, large]), PackedGraphs.of([])],
        "more than there are descriptors": [with_fields(ef.rand_graph(3, 4)) for _ in range(300)],
    }


def assert_same(found, expected):
    for name, graphs in expected.items():
        for ours, theirs in zip(found[name], graphs, strict=True):
            assert type(ours) is type(theirs)
            if name == "packed":
                ours, theirs = ours.batch(), theirs.batch()
            assert_twins(ours, theirs)
            assert ours.batch_size == theirs.batch_size


def echo(given, inbox, outbox):
    outbox.put([given, inbox.get()])
    inbox.get()  # shared memory is fetched from its sender


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_graphs_go_as_arguments_and_through_queues(method):
    context, graphs = mp.get_context(method), every_kind()
    inbox, outbox = context.SimpleQueue(), context.Queue()
    process = context.Process(target=echo, args=(graphs, inbox, outbox), daemon=True)
    process.start()
    inbox.put(graphs)
    for found in outbox.get(timeout=120):
        assert_same(found, graphs)
    inbox.put(None)
    process.join()


def test_a_worker_of_a_fork_server_gets_a_data_set_and_returns_batches():
    graphs = [with_fields(ef.rand_graph(3, 4)) for _ in range(300)]
    [whole] = GraphDataLoader(graphs, batch_size=300, num_workers=1, multiprocessing_context="forkserver")
    assert_twins(whole, ef.batch(graphs))


def test_a_field_in_shared_memory_stays_shared(g):
    g.ndata["count"] = torch.zeros(12).share_memory_()
    pickle.loads(ForkingPickler.dumps(g)).ndata["count"].add_(1)
    assert_close(g.ndata["count"], torch.ones(12))
