"""A deep network for nodes that does well whether or not neighbours are alike."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgefuse.engine.core import aggregate, edge_softmax, on_edges, source, target
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.graphs.structure import Graph
from edgefuse.nn.dense import Dropout, Linear, apply_module
from edgefuse.nn.sparse import Features

Hop = tuple[Topology, Tensor | None]  # one layer's edges and their features. Its targets are its first sources


class ResidualGNN(nn.Module):
    """From [N, in_feats] to [N, out_feats], through `num_layers` residual layers that are `hidden_feats` wide:

        z = BatchNorm(h)
        m_ji = z_j, or with edge features ReLU(z_j + U e_ji)
        h'_i = h_i + dropout(W₂ ReLU(W₁ [z_i ‖ Σ_{j→i} α_ji m_ji]))

    α is 1 / degree or, with `heads`, a softmax over j of LeakyReLU(a·z_j + b·z_i + c·e_ji) in each head. A node's own
    state stays apart from its neighbours', as Platonov et al. (arXiv 2302.11640) advise. With `edge_feats`, e is the
    graph's `edata["feat"]`, [E, edge_feats]. `input_dropout` acts on the features, which may be `SparseFeatures`.

    >>> g, h = ef.rand_graph(10, 40), torch.randn(10, 8)
    >>> g.edata["feat"] = torch.randn(40, 2)
    >>> ef.models.ResidualGNN(8, 3, edge_feats=2, heads=4)(g, h).shape
    torch.Size([10, 3])
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        hidden_feats: int = 32,
        num_layers: int = 4,
        *,
        heads: int = 0,
        edge_feats: int = 0,
        dropout: float = 0.2,
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if heads and hidden_feats % heads:
            raise ValueError(f"the width must be a multiple of the {heads} attention heads, got {hidden_feats}")
        self.edge_feats, self.input_dropout, self.dropout = edge_feats, Dropout(input_dropout), Dropout(dropout)
        self.input = Linear(in_feats, hidden_feats)
        self.layers = nn.ModuleList(_Layer(hidden_feats, heads, edge_feats, dropout) for _ in range(num_layers))
        self.norm, self.output = nn.LayerNorm(hidden_feats), Linear(hidden_feats, out_feats)

    def embed(self, graph: Graph | Sequence[Hop], features: Features) -> Tensor:
        """The states that the output layer reads, [N, hidden_feats]. For sampled neighbours, give each layer's hop."""
        if isinstance(graph, Graph):
            graph = [(graph.topology, graph.edata["feat"] if self.edge_feats else None)] * len(self.layers)
        h = self.dropout(self.input(apply_module(self.input_dropout, features))).relu()
        for layer, (topology, e) in zip(self.layers, graph, strict=True):
            h = layer(topology, h, e)
        return self.norm(h)

    def forward(self, graph: Graph | Sequence[Hop], features: Features) -> Tensor:
        return self.output(self.embed(graph, features))


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int, edge_feats: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.dropout = nn.BatchNorm1d(width), Dropout(dropout)
        self.hidden, self.output = Linear(2 * width, width), Linear(width, width)
        self.scores = Linear(width, 2 * heads) if heads else None
        self.edges = Linear(edge_feats, width, bias=False) if edge_feats else None
        self.edge_scores = Linear(edge_feats, heads, bias=False) if edge_feats and heads else None

    def forward(self, g: Topology, h: Tensor, e: Tensor | None) -> Tensor:
        z, count = self.norm(h), g.num_targets
        own, residual = (z, h) if count == len(h) else (z[:count], h[:count])
        weights = [None if linear is None else linear.weight for linear in (self.edges, self.edge_scores)]
        scores = None
        if self.scores is not None:
            of_sources, of_targets = self.scores(z).chunk(2, 1)
            scores = of_sources.contiguous(), of_targets[:count].contiguous()
        heard = _aggregate_neighbours(g, z, scores, e, *weights)
        return residual + self.dropout(self.output(self.hidden(torch.cat([own, heard], 1)).relu()))


@fused
def _aggregate_neighbours(
    g: Topology,
    z: Tensor,
    scores: tuple[Tensor, Tensor] | None,
    e: Tensor | None,
    edge_weight: Tensor | None,
    edge_score_weight: Tensor | None,
) -> Tensor:
    messages = source(g, z)
    if e is not None and edge_weight is not None:
        messages = (messages + F.linear(on_edges(g, e), edge_weight)).relu()
    if scores is None:
        return aggregate(g, messages, "mean")
    logits = source(g, scores[0]) + target(g, scores[1])
    if e is not None and edge_score_weight is not None:
        logits = logits + F.linear(on_edges(g, e), edge_score_weight)
    attention = edge_softmax(g, F.leaky_relu(logits, 0.2))
    return aggregate(g, attention.unsqueeze(-1) * messages.unflatten(-1, (scores[0].shape[1], -1))).flatten(1)
