"""Graph attention whose scores and messages also read the edges, of Monninger et al. (arXiv 2301.03512)."""

import torch
from torch import Tensor, nn

from edgefuse.engine.core import aggregate, edge_softmax, on_edges, source, target
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.graphs.structure import Graph
from edgefuse.nn.activations import Activation, activated
from edgefuse.nn.dense import Dropout, Linear, Step, apply_step, as_step
from edgefuse.nn.gat_conv import leaky_relu_of, reset_by_glorot
from edgefuse.nn.inputs import Sides, both_sides, expand_as_pair, on_each_side
from edgefuse.nn.isolated import AllowsZeroInDegree


class EdgeGATConv(AllowsZeroInDegree):
    """From nodes [N, ..., in_feats] and edges [E, ..., edge_feats] to [targets, ..., num_heads, out_feats]. In a head

        z_j = W h_j,  y_ji = W_e f_ji
        α_ji = softmax over j→i of LeakyReLU(attn_l·z_j + attn_r·z_i + attn_edge·y_ji)
        h'_i = activation(Σ_{j→i} α_ji (z_j + y_ji) + W_r h_i + b)

    `residual` adds the term in W_r. The other arguments are as for `GATConv`.
    """

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        edge_feats: int,
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = True,
        activation: Activation = None,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_heads, self.out_feats, self.negative_slope = num_heads, out_feats, negative_slope
        (source_feats, target_feats), width = expand_as_pair(in_feats), num_heads * out_feats
        if isinstance(in_feats, tuple):
            self.fc_src, self.fc_dst = Linear(source_feats, width, bias=False), Linear(target_feats, width, bias=False)
        else:
            self.fc = Linear(source_feats, width, bias=False)
        self.fc_edge = Linear(edge_feats, width, bias=False)
        self.res_fc = Linear(target_feats, width, bias=False) if residual else None
        self.attn_l, self.attn_r, self.attn_edge = (nn.Parameter(torch.empty(1, num_heads, out_feats)) for _ in "lre")
        self.bias = nn.Parameter(torch.empty(width)) if bias else None
        self.feat_drop, self.attn_drop, self.activation = Dropout(feat_drop), Dropout(attn_drop), activation
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_by_glorot(self, self.attn_l, self.attn_r, self.attn_edge)

    def forward(
        self, graph: Graph, feat: Sides, edge_feat: Tensor, get_attention: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """`feat` is h, or a pair (sources, targets); `edge_feat` is f.

        With `get_attention`, also returns α after dropout, [E, ..., num_heads, 1].
        """
        fc_src, fc_dst = (self.fc, self.fc) if hasattr(self, "fc") else (self.fc_src, self.fc_dst)
        h_src, h_dst = both_sides(graph, on_each_side(self.feat_drop, feat))
        z_src = self._heads(fc_src(h_src))
        z_dst = z_src if h_dst is h_src and fc_dst is fc_src else self._heads(fc_dst(h_dst))
        out, *attention = _attend(
            graph.topology,
            (z_src, z_dst, self._heads(self.fc_edge(edge_feat))),
            directions=(self.attn_l, self.attn_r, self.attn_edge),
            leaky_relu=leaky_relu_of(self),
            attn_drop=as_step(self.attn_drop),
            get_attention=get_attention,
        )
        if self.res_fc is not None:
            out = out + self._heads(self.res_fc(h_dst))
        out = activated(out if self.bias is None else out + self._heads(self.bias), self.activation)
        return (out, attention[0]) if get_attention else out

    def _heads(self, rows: Tensor) -> Tensor:
        return rows.unflatten(-1, (self.num_heads, self.out_feats))


@fused
def _attend(
    g: Topology,
    rows: tuple[Tensor, Tensor, Tensor],
    *,
    directions: tuple[Tensor, Tensor, Tensor],
    leaky_relu: Step,
    attn_drop: Step,
    get_attention: bool,
) -> tuple[Tensor, ...]:
    """The triples are of sources, targets and edges."""
    terms = source(g, rows[0]), target(g, rows[1]), on_edges(g, rows[2])
    left, right, own = ((term * way).sum(-1, keepdim=True) for term, way in zip(terms, directions, strict=True))
    attention = apply_step(attn_drop, edge_softmax(g, apply_step(leaky_relu, left + right + own)))
    out = aggregate(g, attention * (terms[0] + terms[2]))
    return (out, attention) if get_attention else (out,)
