"""TextING, of Zhang et al. (arXiv 2004.13826): a gated network on each document's own graph of words."""

from torch import Tensor, nn

from edgefuse.engine.core import aggregate, on_edges, source, target
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.graphs.structure import Graph
from edgefuse.models.mpnn import MPNN
from edgefuse.nn import GatedMeanMaxPooling, GRUUpdate
from edgefuse.nn.dense import Dropout, FusedSequential, Linear, Step, apply_step, as_step
from edgefuse.nn.inputs import edge_weights


class TextING(MPNN):
    """From word vectors x [N, in_feats] to [documents, out_feats].

        h⁰ = tanh(W dropout(x) + b)
        hᵗ = GRU(hᵗ⁻¹, dropout(Â) hᵗ⁻¹ W_a),  with the same weights in every round
        output = Linear(dropout(GatedMeanMaxPooling(hᵀ)))

    Â = D^-½ A D^-½, where A holds the weights e [E], by default ones, and D their sums into each word.
    `edge_dropout`, on Â, defaults to `dropout`.

    There are `rounds` rounds, and all states are `hidden_feats` wide.
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        hidden_feats: int = 96,
        rounds: int = 2,
        dropout: float = 0.5,
        edge_dropout: float | None = None,
    ) -> None:
        d = hidden_feats
        super().__init__(
            encoder=FusedSequential(Dropout(dropout), Linear(in_feats, d), nn.Tanh()),
            message=_Neighbours(d, dropout if edge_dropout is None else edge_dropout),
            update=GRUUpdate(d, d),
            rounds=rounds,
            readout=GatedMeanMaxPooling(d),
            head=nn.Sequential(Dropout(dropout), Linear(d, out_feats)),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def start(self, graph: Graph, x: Tensor, e: Tensor | None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        weights = edge_weights(graph, e, x)
        return self.encoder(x), (weights, _inverse_root_degrees(graph.topology, weights))


class _Neighbours(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.w_a, self.dropout = Linear(width, width, bias=False), Dropout(dropout)

    def forward(self, graph: Graph, h: Tensor, adjacency: tuple[Tensor, Tensor]) -> Tensor:
        return self.w_a(_spread(graph.topology, h, *adjacency, as_step(self.dropout)))


@fused
def _inverse_root_degrees(g: Topology, weights: Tensor) -> Tensor:
    degrees = aggregate(g, weights)
    return degrees.masked_fill(degrees == 0, 1).rsqrt().masked_fill(degrees == 0, 0)


@fused
def _spread(g: Topology, h: Tensor, weights: Tensor, scale: Tensor, dropout: Step) -> Tensor:
    normalised = source(g, scale) * on_edges(g, weights) * target(g, scale)
    return aggregate(g, apply_step(dropout, normalised) * source(g, h))
