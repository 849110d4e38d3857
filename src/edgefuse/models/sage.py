"""GraphSAGE, of Hamilton et al. (arXiv 1706.02216)."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from edgefuse.graphs.readouts import mean_nodes
from edgefuse.graphs.structure import Graph
from edgefuse.nn import SAGEConv
from edgefuse.nn.dense import Dropout
from edgefuse.nn.sparse import Features, dense

Blocks = Graph | Sequence[Graph]


class GraphSAGE(nn.Module):
    """`num_layers` of SAGEConv with ReLU and dropout between them, from [N, in_feats] to [N, num_classes].

    It takes a graph, or a block for each layer; then the rows go from the first one's sources to the last one's
    targets. `layers` holds the steps, as `infer_by_layer` wants them.

    The hidden layers are `hidden_feats` wide, and `aggregator_type` is that of `SAGEConv`.

    >>> g, h = ef.rand_graph(10, 40), torch.randn(10, 8)
    >>> ef.models.GraphSAGE(8, num_classes=3)(g, h).shape
    torch.Size([10, 3])
    """

    def __init__(
        self,
        in_feats: int,
        num_classes: int,
        hidden_feats: int = 128,
        num_layers: int = 2,
        dropout: float = 0.5,
        aggregator_type: str = "mean",
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, got {num_layers}")
        widths = [in_feats] + [hidden_feats] * (num_layers - 1)
        hidden = [_HiddenLayer(*pair, aggregator_type, dropout) for pair in pairwise(widths)]
        self.layers = nn.ModuleList([*hidden, SAGEConv(widths[-1], num_classes, aggregator_type)])

    def embed(self, graph: Blocks, features: Features) -> Tensor:
        """The states that the last layer reads, [N, hidden_feats]."""
        for layer, block in zip(list(self.layers)[:-1], self._per_layer(graph), strict=False):
            features = layer(block, features)
        return dense(features)

    def embed_graphs(self, graph: Graph, features: Features) -> Tensor:
        """The mean of each graph's hidden states."""
        return mean_nodes(graph, self.embed(graph, features))

    def forward(self, graph: Blocks, features: Features) -> Tensor:
        return self.layers[-1](self._per_layer(graph)[-1], self.embed(graph, features))

    def _per_layer(self, graph: Blocks) -> Sequence[Graph]:
        if isinstance(graph, Graph) and not graph.is_block:
            return [graph] * len(self.layers)
        blocks = [graph] if isinstance(graph, Graph) else graph
        if len(blocks) != len(self.layers):
            raise ValueError(
                f"expected a block, and so a fan-out, for each of {len(self.layers)} layers; got {len(blocks)}"
            )
        return blocks


class _HiddenLayer(nn.Module):
    def __init__(self, in_feats: int, out_feats: int, aggregator_type: str, dropout: float) -> None:
        super().__init__()
        self.conv = SAGEConv(in_feats, out_feats, aggregator_type, activation=torch.relu)
        self.dropout = Dropout(dropout)

    def forward(self, graph: Graph, h: Features) -> Tensor:
        return self.dropout(self.conv(graph, h))
