"""For each layer: its arguments, and what it is called with after a graph of 12 nodes and 43 edges."""

import torch
from torch import nn

h, e, weights = torch.rand(12, 4), torch.rand(43, 4), torch.rand(43) + 1
etypes, ntypes = torch.arange(43) % 3, torch.arange(12) % 2


def given(*arguments):
    return lambda library: arguments


LAYERS = {
    "AGNNConv": (given(), [h]),
    "APPNPConv": (given(2, 0.1), [h]),
    "AtomicConv": (given(torch.ones(2), torch.ones(2), torch.ones(2)), [h[:, :1], e[:, :1]]),
    "AvgPooling": (given(), [h]),
    "CFConv": (given(4, 4, 5, 3), [h, e]),
    "ChebConv": (given(4, 3, 2), [h, [2.0]]),
    "DotGatConv": (given(4, 3, 2), [h]),
    "EGATConv": (given(4, 4, 3, 3, 2), [h, e]),
    "EGNNConv": (given(4, 5, 3), [h, h]),
    "EdgeConv": (given(4, 3), [h]),
    "EdgeWeightNorm": (given(), [weights]),
    "GATConv": (given(4, 3, 2, 0.0, 0.0, 0.1, True), [h]),
    "GATv2Conv": (given(4, 2, 2, 0.0, 0.0, 0.1, True), [h]),
    "GCN2Conv": (given(4, 1), [h, h]),
    "GINConv": (given(nn.Linear(4, 3), "max"), [h]),
    "GINEConv": (given(), [h, e]),
    "GMMConv": (given(4, 4, 4, 2, "mean", True), [h, e]),
    "GatedGCNConv": (given(4, 4, 4), [h, e]),
    "GatedGraphConv": (given(4, 5, 2, 3), [h, etypes]),
    "GlobalAttentionPooling": (given(nn.Linear(4, 1)), [h]),
    "GraphConv": (given(4, 3, "right"), [h]),
    "HGTConv": (given(4, 3, 2, 2, 3), [h, ntypes, etypes]),
    "HeteroGraphConv": (lambda library: [{"_E": library.nn.GraphConv(4, 3)}, "stack"], [{"_N": h}]),
    "NNConv": (given(4, 3, nn.Linear(4, 12), "sum", True), [h, e]),
    "PNAConv": (given(4, 4, ["mean", "max"], ["amplification"], 1.5), [h]),
    "RelGraphConv": (given(4, 4, 3, "bdd", 2), [h, etypes]),
    "SAGEConv": (given(4, 3, "pool"), [h]),
    "SGConv": (given(4, 3, 2), [h]),
    "Set2Set": (given(4, 2, 1), [h]),
    "SortPooling": (given(3), [h]),
    "TAGConv": (given(4, 3), [h]),
    "WeightAndSum": (given(4), [h]),
}
