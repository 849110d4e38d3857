import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef


@pytest.mark.parametrize(
    "transform",
    [
        lambda g: g.add_self_loop(),
        lambda g: g.add_self_loop(fill_data=2.0),
        lambda g: g.add_self_loop(["w"], "mean"),
        lambda g: g.add_self_loop(["w"], "max"),
        lambda g: g.remove_self_loop(),
        lambda g: g.remove_self_loop().add_self_loop(),
    ],
)
def test_self_loops_agree_with_dgl(g, dgl_g, transform):
    x, w = torch.randn(12, 2), torch.randn(43, 3)
    results = []
    for graph in (g, dgl_g):
        graph.ndata["x"], graph.edata["w"], graph.edata["kind"] = x, w, torch.arange(43)
        new = transform(graph)
        results.append((new.edges(), dict(new.ndata), dict(new.edata)))
    assert_close(*results)


def test_the_original_is_left_alone(g):
    ef.add_self_loop(g).ndata["x"] = torch.ones(12)
    assert (g.num_edges(), list(g.ndata)) == (43, [])


def test_gradients_reach_the_edges_that_remain():
    g = ef.graph(([0, 1, 1], [1, 1, 0]))
    g.edata["w"] = w = torch.ones(3, requires_grad=True)
    ef.add_self_loop(ef.remove_self_loop(g)).edata["w"].sum().backward()
    assert w.grad.tolist() == [1, 0, 1]
