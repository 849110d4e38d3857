"""Graph attention that also updates the edges, of Kamiński et al. (doi 10.1093/bib/bbab371)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgefuse.engine.core import aggregate, edge_softmax, on_edges, source, target
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.graphs.structure import Graph
from edgefuse.nn.dense import Linear, apply_module, is_stock_linear, linear
from edgefuse.nn.gat_conv import reset_by_glorot
from edgefuse.nn.inputs import Sides, both_sides, expand_as_pair
from edgefuse.nn.messages import weighted


class EGATConv(nn.Module):
    """From nodes [N, in_node_feats] and edges [E, in_edge_feats] to nodes [targets, num_heads, out_node_feats] and
    edges [E, num_heads, out_edge_feats]. In each head

        f'_ji = LeakyReLU(A (h_j ‖ f_ji ‖ h_i) + b)
        α_ji = softmax over j→i of attn·f'_ji
        h'_i = Σ_{j→i} e_ji α_ji W h_j

    `bias` is b. A pair of `in_node_feats` gives the widths of sources and targets.
    """

    def __init__(
        self,
        in_node_feats: int | tuple[int, int],
        in_edge_feats: int,
        out_node_feats: int,
        out_edge_feats: int,
        num_heads: int,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_heads = num_heads
        (source_feats, target_feats), width = expand_as_pair(in_node_feats), num_heads * out_edge_feats
        self.fc_node_src = Linear(source_feats, num_heads * out_node_feats, bias=False)
        self.fc_ni = Linear(source_feats, width, bias=False)
        self.fc_nj = Linear(target_feats, width, bias=False)
        self.fc_fij = Linear(in_edge_feats, width, bias=False)
        self.attn = nn.Parameter(torch.empty(1, num_heads, out_edge_feats))
        self.bias = nn.Parameter(torch.empty(width)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_by_glorot(self, self.attn)

    def forward(
        self,
        graph: Graph,
        nfeats: Sides,
        efeats: Tensor,
        edge_weight: Tensor | None = None,
        get_attention: bool = False,
    ) -> tuple[Tensor, ...]:
        """`nfeats` is h, or a pair (sources, targets); `efeats` is f; `edge_weight` is e, [E].

        Returns h' and f', and with `get_attention` also e α, [E, num_heads, 1].
        """
        h_src, h_dst = both_sides(graph, nfeats)
        left, values = apply_module(self.fc_ni, h_src), apply_module(self.fc_node_src, h_src)
        parts = left, self._target_term(h_dst), self.fc_fij(efeats), values
        left, right, own, values = (x.unflatten(-1, (self.num_heads, -1)) for x in parts)
        terms, g = (left, right, own), graph.topology
        return _attend(g, terms, values, attn=self.attn, edge_weight=edge_weight, get_attention=get_attention)

    def _target_term(self, h: Tensor) -> Tensor:
        if is_stock_linear(self.fc_nj) and self.fc_nj.bias is None:
            return linear(h, self.fc_nj.weight, self.bias)
        term = apply_module(self.fc_nj, h)
        return term if self.bias is None else term + self.bias


@fused
def _attend(
    g: Topology,
    terms: tuple[Tensor, Tensor, Tensor],
    values: Tensor,
    *,
    attn: Tensor,
    edge_weight: Tensor | None,
    get_attention: bool,
) -> tuple[Tensor, ...]:
    """The `terms` of A (h_j ‖ f_ji ‖ h_i) are the sources', the targets' and the edges'."""
    edges = F.leaky_relu(source(g, terms[0]) + target(g, terms[1]) + on_edges(g, terms[2]))
    attention = weighted(g, edge_softmax(g, (edges * attn).sum(-1, keepdim=True)), edge_weight)
    out = aggregate(g, attention * source(g, values))
    return (out, edges, attention) if get_attention else (out, edges)
