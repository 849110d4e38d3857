"""The graph convolutional network of Kipf and Welling (arXiv 1609.02907)."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from edgefuse.graphs.readouts import mean_nodes
from edgefuse.graphs.structure import Graph
from edgefuse.nn import GraphConv
from edgefuse.nn.dense import Dropout, apply_module
from edgefuse.nn.sparse import Features


class GCN(nn.Module):
    """logits = Â dropout(ReLU(Â dropout(X) W₁)) W₂, from [N, in_feats] to [N, num_classes].

    Â = D^-½ A D^-½ with D the in-degrees. Give it a graph with one self loop on each node.

    The hidden layer is `hidden_feats` wide, and is repeated if `num_layers` is over 2. X may be `SparseFeatures`.

    >>> g, h = ef.rand_graph(10, 40), torch.randn(10, 8)
    >>> ef.models.GCN(8, num_classes=3)(g.add_self_loop(), h).shape
    torch.Size([10, 3])
    """

    def __init__(
        self, in_feats: int, num_classes: int, hidden_feats: int = 16, dropout: float = 0.5, num_layers: int = 2
    ) -> None:
        super().__init__()
        if num_layers < 2:
            raise ValueError(f"num_layers must be at least 2, got {num_layers}")
        hidden = partial(GraphConv, out_feats=hidden_feats, norm="in", bias=False, activation=torch.relu)
        self.hidden = hidden(in_feats)
        self.middle = nn.ModuleList(hidden(hidden_feats) for _ in range(num_layers - 2))
        self.output = GraphConv(hidden_feats, num_classes, norm="in", bias=False)
        self.dropout = Dropout(dropout)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state["_modules"].setdefault("middle", nn.ModuleList())  # a pickle of release 0.1.0 has none
        super().__setstate__(state)

    def embed(self, graph: Graph, features: Features) -> Tensor:
        """The nodes' hidden states, [N, hidden_feats]."""
        h = self.hidden(graph, apply_module(self.dropout, features))
        for layer in self.middle:
            h = layer(graph, self.dropout(h))
        return h

    def embed_graphs(self, graph: Graph, features: Features) -> Tensor:
        """The mean of each graph's hidden states."""
        return mean_nodes(graph, self.embed(graph, features))

    def forward(self, graph: Graph, features: Features) -> Tensor:
        return self.output(graph, self.dropout(self.embed(graph, features)))
