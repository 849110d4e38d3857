"""Under `install_as_dgl()`, a product on the edges is stored if it fits the cache."""

import pytest
import torch

import edgefuse as ef
from tests.support.graphs import random_graph
from tests.support.oracle import check


@pytest.mark.parametrize(("width", "is_stored"), [(2, False), (16, True), (64, False)])
def test_only_between_calls_and_within_the_sizes(stand_in, width, is_stored):
    g, linear = random_graph("large"), torch.nn.Linear(4, width)
    x = g.ndata["x"] = torch.randn(g.num_nodes(), 4, requires_grad=True)

    def in_one_call():
        g.update_all(lambda edges: {"m": linear(edges.src["x"] * edges.dst["x"])}, ef.function.sum("m", "y"))
        return g.ndata["y"]

    check(lambda: ef.aggregate(g, linear(ef.source(g, x) * ef.target(g, x))), [x, linear.weight], fused=not is_stored)
    check(in_one_call, [x, linear.weight])
