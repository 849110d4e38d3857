"""The residual gated convolution of Bresson and Laurent, with edge states (arXiv 2003.00982)."""

import torch.nn.functional as F
from torch import Tensor, nn

from edgefuse.engine.core import aggregate, on_edges, source, target
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.structure import Graph
from edgefuse.nn.activations import Activation, activated
from edgefuse.nn.dense import Dropout, Linear
from edgefuse.nn.inputs import Sides, both_sides


class GatedGCNConv(nn.Module):
    """From nodes [N, input_feats] and edges [E, edge_feats] to [targets, output_feats] and [E, output_feats]:

        e'_ji = D h_j + E h_i + C e_ji
        h'_i = A h_i + Σ_{j→i} σ(e'_ji) ⊙ B h_j / (Σ_{j→i} σ(e'_ji) + 10⁻⁶)

    Each result x' then becomes dropout(x + activation(BatchNorm(x'))). The residual x needs all three widths equal.

    `batch_norm=False`, `residual=False` and `activation=None` each leave that part out.
    """

    def __init__(
        self,
        input_feats: int,
        edge_feats: int,
        output_feats: int,
        dropout: float = 0,
        batch_norm: bool = True,
        residual: bool = True,
        activation: Activation = F.relu,
    ) -> None:
        super().__init__()
        self.dropout, self.batch_norm = Dropout(dropout), batch_norm
        self.residual = residual and input_feats == edge_feats == output_feats
        self.A, self.B, self.D, self.E = (Linear(input_feats, output_feats) for _ in range(4))
        self.C = Linear(edge_feats, output_feats)
        self.bn_node, self.bn_edge = nn.BatchNorm1d(output_feats), nn.BatchNorm1d(output_feats)
        self.activation = activation

    @outside_compiler
    def forward(self, graph: Graph, feat: Sides, edge_feat: Tensor) -> tuple[Tensor, Tensor]:
        """`feat` is h, or a pair (sources, targets); `edge_feat` is e."""
        h_src, h_dst = both_sides(graph, feat)
        received, e = _gate(graph.topology, self.D(h_src), self.E(h_dst), self.C(edge_feat), self.B(h_src))
        return self._finish(self.bn_node, self.A(h_dst) + received, h_dst), self._finish(self.bn_edge, e, edge_feat)

    def _finish(self, norm: nn.Module, new: Tensor, old: Tensor) -> Tensor:
        new = activated(norm(new) if self.batch_norm else new, self.activation)
        return self.dropout(old + new if self.residual else new)


@fused
def _gate(g: Topology, left: Tensor, right: Tensor, own: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    e = source(g, left) + target(g, right) + on_edges(g, own)
    gate = e.sigmoid()
    return aggregate(g, gate * source(g, values)) / (aggregate(g, gate) + 1e-6), e
