"""Workers that are started afresh, as on macOS and Windows, and on Linux from Python 3.14."""

import multiprocessing
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.dataloading import DataLoader, GraphDataLoader, NeighborSampler, open_disk_graph, write_disk_graph

pytestmark = pytest.mark.sampled


def first_block(loader, seed):
    torch.manual_seed(seed)
    return next(iter(loader))[2][0]


@pytest.mark.parametrize("method", sorted({*multiprocessing.get_all_start_methods()} - {"fork"}))
def test_a_worker_samples_a_disk_graph_and_sends_back_whole_blocks(skewed, tmp_path, method):
    write_disk_graph(tmp_path / "graph", skewed)
    g = open_disk_graph(tmp_path / "graph")
    loader = DataLoader(g, g.nodes(), NeighborSampler([3]), batch_size=8, shuffle=True)
    sample, layer = partial(first_block, loader), ef.nn.GraphConv(g.ndata["x"].shape[1], 2, norm="in")
    blocks = GraphDataLoader([1, 2], sample, batch_size=None, num_workers=1, multiprocessing_context=method)
    found, expected = (
        [layer(block, block.srcdata["x"].float()) for block in source] for source in (blocks, map(sample, [1, 2]))
    )
    assert_close(found, expected)
