"""Each layer against its equation on an adjacency matrix, indexed [receiver, sender]."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import edgefuse as ef
from edgefuse.nn import GatedGraphConv, GATv2Conv, GINConv, GINEConv, NNConv, SAGEConv
from tests.support.allocations import largest_allocation


def gin(layer, adjacency, h, e):
    return (1 + layer.eps) * h + adjacency @ h


def gine(layer, adjacency, h, e):
    return (1 + layer.eps) * h + (adjacency[..., None] * (h + e).relu()).sum(1)


def edge_network(layer, adjacency, h, e):
    return torch.einsum("ij,jk,ijkl->il", adjacency, h, layer.edge_func(e).unflatten(2, (4, 3))) + layer.bias


def gated(layer, adjacency, h, types):
    for _ in range(2):
        h = layer.gru(sum((adjacency * (types == t)) @ linear(h) for t, linear in enumerate(layer.linears)), h)
    return h


def sage(layer, adjacency, h, e):
    degrees = adjacency.sum(1, keepdim=True)
    match layer.aggregator_type:
        case "gcn":
            return layer.fc_neigh((adjacency @ h + h) / (degrees + 1)) + layer.bias
        case "mean":
            m = adjacency @ h / degrees.clamp(min=1)
        case "pool":
            m = (adjacency[..., None] * layer.fc_pool(h).relu()).amax(1)
        case "lstm":
            m = torch.stack([layer.lstm(h[row > 0])[0][-1] if row.any() else 0 * h[0] for row in adjacency])
    return layer.fc_self(h) + layer.fc_neigh(m)


def gatv2(layer, adjacency, h, e):
    senders, receivers = (linear(h).view(-1, 2, 3) for linear in (layer.fc_src, layer.fc_dst))
    scores = (F.leaky_relu(receivers[:, None] + senders, 0.2) * layer.attn).sum(-1)
    attention = scores.masked_fill(adjacency[..., None] == 0, -1e30).softmax(1) * adjacency[..., None]
    return torch.einsum("ijh,jhd->ihd", attention, senders)


# How to build each, its formula, and what it takes for each edge.
LAYERS = {
    "gin": (lambda: GINConv(learn_eps=True), gin, None),
    "gine": (lambda: GINEConv(learn_eps=True), gine, "features"),
    "nn": (lambda: NNConv(4, 3, nn.Linear(4, 12), "sum"), edge_network, "features"),
    "gated": (lambda: GatedGraphConv(4, 4, 2, 3), gated, "types"),
    "gatv2": (lambda: GATv2Conv(4, 3, 2), gatv2, None),
    **{kind: (lambda kind=kind: SAGEConv(4, 3, kind), sage, None) for kind in ("mean", "gcn", "pool", "lstm")},
}


@pytest.mark.parametrize("density", [0.3, 0])
@pytest.mark.parametrize("name", LAYERS)
def test_equals_the_dense_formula(with_gradients, name, density):
    build, formula, takes = LAYERS[name]
    layer, h = build().double(), torch.randn(9, 4, dtype=torch.float64, requires_grad=True)
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    adjacency = (torch.rand(9, 9) < density).double().index_fill(0, torch.tensor(2), 0)
    receivers, senders = adjacency.nonzero().T
    e = torch.randint(3, (9, 9)) if takes == "types" else torch.randn(9, 9, 4, dtype=torch.float64)
    with ef.explain() as report:
        out = layer(ef.graph((senders, receivers), num_nodes=9), h, *([e[receivers, senders]] if takes else []))
    assert report.fused or name == "lstm", report
    results = out, formula(layer, adjacency, h, e)
    assert_close(*(with_gradients(result, [h, *layer.parameters()]) for result in results))


@pytest.mark.parametrize(
    ("aggregator", "steps"),
    [
        ("mean", lambda: [nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.Linear(4, 1024)]),
        ("sum", lambda: [nn.Linear(4, 1024), nn.Tanh()]),
        ("max", lambda: [nn.Linear(4, 1024)]),
    ],
)
def test_nn_conv_stores_no_matrix_per_edge(aggregator, steps):
    edges = 20_000
    g = ef.graph((torch.randint(100, (edges,)), torch.randint(100, (edges,))), num_nodes=100)
    layer = NNConv(32, 32, nn.Sequential(nn.Linear(3, 4), *steps()), aggregator)
    h, e = torch.randn(100, 32, requires_grad=True), torch.randn(edges, 3)
    assert largest_allocation(lambda: layer(g, h, e).sum().backward()) < edges * 32 * 32 * 4 / 4
