"""Small instances of the models for whole graphs, and inputs for them."""

from typing import NamedTuple

import torch
from torch import nn

import edgefuse as ef
from edgefuse.models import DMPNN, GIN, MPAD, GilmerMPNN, HierarchicalMPAD, TextING

SMALL = {"hidden_feats": 4, "rounds": 2, "edge_hidden_feats": 5, "set2set_steps": 2, "output_hidden_feats": 6}

# How to build each for 3 features of a node and of an edge, and what it takes for each edge.
MODELS = {
    "gin": (lambda: GIN(3, 2, 4, rounds=2), None),
    "gin-eps": (lambda: GIN(3, 2, 4, rounds=2, learn_eps=True, readout="mean"), None),
    "dmpnn": (lambda: DMPNN(3, 3, 2, 4), "features"),
    "texting": (lambda: TextING(3, 2, 4), "weights"),
    "mpad": (lambda: MPAD(3, 2, 4), "weights"),
    "sentence-att": (lambda: HierarchicalMPAD(3, 2, "sentence-att", 4), "weights"),
    "clique": (lambda: HierarchicalMPAD(3, 2, "clique", 4), "weights"),
    "path": (lambda: HierarchicalMPAD(3, 2, "path", 4), "weights"),
    "enn-s2s": (lambda: GilmerMPNN(3, 3, 2, **SMALL), "features"),
    "ggnn-master": (lambda: GilmerMPNN(3, 3, 2, message="matrix", readout="gated", master_feats=3, **SMALL), "labels"),
    "towers": (lambda: GilmerMPNN(3, 3, 2, towers=2, master_feats=3, **SMALL), "labels"),
}


class Dense(NamedTuple):
    """One graph. The matrices are indexed [receiver, sender]."""

    adjacency: torch.Tensor
    x: torch.Tensor
    e: torch.Tensor | None


def build(name):
    """In float64 and evaluation mode, with no parameter or statistic left at a value that would hide a fault."""
    model = MODELS[name][0]().double().eval()
    for key, tensor in model.state_dict().items():
        if key.endswith("running_var"):
            nn.init.uniform_(tensor, 0.5, 2)
        elif tensor.is_floating_point():
            nn.init.normal_(tensor, 0.1, 0.5)
    return model


def random_graph(name, size, density=0.4):
    e = {
        None: None,
        "features": torch.randn(size, size, 3).double(),
        "weights": torch.randint(1, 4, (size, size)).double(),
        "labels": torch.randint(3, (size, size)),
    }[MODELS[name][1]]
    return Dense((torch.rand(size, size) < density).double(), torch.randn(size, 3).double(), e)


def inputs(model, graphs, sentences=None):
    """A model's arguments for a batch of dense graphs, each with its edges in a random order."""
    edges = [graph.adjacency.nonzero()[torch.randperm(int(graph.adjacency.sum()))].T.unbind() for graph in graphs]
    pairs = list(zip(graphs, edges, strict=True))
    batch = ef.batch([ef.graph(ends[::-1], num_nodes=len(graph.x)) for graph, ends in pairs])
    e = None if graphs[0].e is None else torch.cat([graph.e[ends] for graph, ends in pairs])
    extra = [torch.tensor(sentences or [len(graphs)])] if isinstance(model, HierarchicalMPAD) else []
    return batch, torch.cat([graph.x for graph in graphs]), e, *extra
