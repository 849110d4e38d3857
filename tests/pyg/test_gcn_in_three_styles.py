"""One GCN layer from functions, from built-ins and as a class: each fuses and equals the dense formula."""

import pytest
import torch
from torch.testing import assert_close

import edgefuse as ef
import edgefuse.function as fn
from edgefuse.utils import add_self_loops, degree


def looped_graph(edges, h):
    g = ef.add_self_loop(ef.graph(tuple(edges), num_nodes=len(h)))
    g.ndata["h"], g.ndata["scale"] = h, g.in_degrees().float().rsqrt().unsqueeze(1)
    return g


def from_functions(edges, h):
    g = looped_graph(edges, h)
    g.update_all(
        lambda edges: {"m": edges.src["h"] * edges.src["scale"]},
        lambda nodes: {"h": torch.sum(nodes.mailbox["m"], 1) * nodes.data["scale"]},
    )
    return g.ndata["h"]


def from_builtins(edges, h):
    g = looped_graph(edges, h)
    g.apply_edges(fn.u_mul_v("scale", "scale", "norm"))
    g.update_all(fn.u_mul_e("h", "norm", "m"), fn.sum("m", "h"))
    return g.ndata["h"]


class AsClass(ef.MessagePassing):
    def forward(self, edges, h):
        edges, _ = add_self_loops(edges, num_nodes=len(h))
        scale = degree(edges[1], len(h)).rsqrt()
        return self.propagate(edges, size=(len(h), len(h)), h=h, norm=scale[edges[0]] * scale[edges[1]])

    def message(self, h_j, norm):
        return norm.view(-1, 1) * h_j


class WithOwnAggregate(AsClass):
    def aggregate(self, inputs, index, ptr, dim_size):
        return super().aggregate(inputs, index, ptr=ptr, dim_size=dim_size)


@pytest.mark.parametrize("layer", [from_functions, from_builtins, AsClass("add"), WithOwnAggregate("add")])
def test_fuses_and_equals_the_dense_formula(layer, with_gradients):
    adjacency = (torch.rand(100, 100) < 0.05).float().fill_diagonal_(0)  # [target, source]
    x, weight = torch.randn(100, 20, requires_grad=True), torch.randn(20, 24, requires_grad=True)
    looped = adjacency + torch.eye(100)
    scale = looped.sum(1).rsqrt()
    expected = with_gradients((scale[:, None] * looped * scale) @ x @ weight, [x, weight])
    with ef.explain() as report:
        found = with_gradients(layer(adjacency.T.nonzero().T, x @ weight), [x, weight])
    assert report.fused, str(report)
    assert_close(found, expected, rtol=1e-4, atol=1e-4)
