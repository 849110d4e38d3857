"""The graph attention network of Veličković et al. (arXiv 1710.10903)."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from edgefuse.graphs.readouts import mean_nodes
from edgefuse.graphs.structure import Graph
from edgefuse.nn import GATConv
from edgefuse.nn.dense import Dropout
from edgefuse.nn.sparse import Features


class GAT(nn.Module):
    """logits = mean over heads of GATConv(ELU(‖ over heads of GATConv(X))), from [N, in_feats] to [N, num_classes].

    Dropout acts on each layer's input and attention. The authors' code also drops the projected rows that are sent,
    which `message_dropout` does. Give it a graph with one self loop on each node.

    The hidden layer has `num_heads` heads of `hidden_feats` each, and is repeated if `num_layers` is over 2. The last
    layer has `num_output_heads`.

    >>> g, h = ef.rand_graph(10, 40), torch.randn(10, 8)
    >>> ef.models.GAT(8, num_classes=3)(g.add_self_loop(), h).shape
    torch.Size([10, 3])
    """

    def __init__(
        self,
        in_feats: int,
        num_classes: int,
        hidden_feats: int = 8,
        num_heads: int = 8,
        num_output_heads: int = 1,
        dropout: float = 0.6,
        message_dropout: float = 0.0,
        num_layers: int = 2,
    ) -> None:
        super().__init__()
        if num_layers < 2:
            raise ValueError(f"num_layers must be at least 2, got {num_layers}")
        self.hidden = _layer(in_feats, hidden_feats, num_heads, dropout, message_dropout)
        self.middle = nn.ModuleList(
            _layer(num_heads * hidden_feats, hidden_feats, num_heads, dropout, message_dropout)
            for _ in range(num_layers - 2)
        )
        for layer in (self.hidden, *self.middle):
            layer.activation = F.elu
        self.output = _layer(num_heads * hidden_feats, num_classes, num_output_heads, dropout, message_dropout)

    def __setstate__(self, state: dict[str, Any]) -> None:
        state["_modules"].setdefault("middle", nn.ModuleList())  # a pickle of release 0.1.0 has none
        super().__setstate__(state)

    def embed(self, graph: Graph, features: Features) -> Tensor:
        """The nodes' hidden states, [N, num_heads * hidden_feats]."""
        h = self.hidden(graph, features).flatten(1)
        for layer in self.middle:
            h = layer(graph, h).flatten(1)
        return h

    def embed_graphs(self, graph: Graph, features: Features) -> Tensor:
        """The mean of each graph's hidden states."""
        return mean_nodes(graph, self.embed(graph, features))

    def forward(self, graph: Graph, features: Features) -> Tensor:
        return self.output(graph, self.embed(graph, features)).mean(1)


def _layer(in_feats: int, out_feats: int, heads: int, dropout: float, message_dropout: float) -> GATConv:
    """Starts from Glorot's uniform weights for each head by itself, as the paper does."""
    layer = GATConv(in_feats, out_feats, heads, dropout, dropout)
    layer.message_drop = Dropout(message_dropout)
    for weight, other_side in ((layer.fc.weight, in_feats), (layer.attn_l, 1), (layer.attn_r, 1)):
        bound = (6 / (out_feats + other_side)) ** 0.5
        nn.init.uniform_(weight, -bound, bound)
    return layer
