"""The dynamic graph attention of Brody et al. (arXiv 2105.14491)."""

from functools import partial

import torch
from torch import Tensor, nn

from edgefuse.engine.core import aggregate, edge_softmax, source, target
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.graphs.structure import Graph
from edgefuse.nn.activations import Activation, activated
from edgefuse.nn.dense import Dropout, Linear, Step, apply_module, apply_step, as_step
from edgefuse.nn.gat_conv import leaky_relu_of, reset_by_glorot
from edgefuse.nn.inputs import Sides, both_sides, expand_as_pair, on_each_side
from edgefuse.nn.isolated import AllowsZeroInDegree
from edgefuse.nn.sparse import dense


class GATv2Conv(AllowsZeroInDegree):
    """Attention over incoming edges, from [sources, in_feats] to [targets, num_heads, out_feats]. In each head

        α_ji = softmax over j→i of attn·LeakyReLU(fc_src(h_j) + fc_dst(h_i))
        h'_i = activation(Σ_{j→i} α_ji fc_src(h_j) + residual(h_i))

    `feat_drop` acts on h and `attn_drop` on α. `share_weights` makes fc_dst the same as fc_src, unless `in_feats` is
    a pair. The sum of a node with no incoming edge is zero, whatever `allow_zero_in_degree` says.

    `bias` is that of the Linears. The other arguments are those of `GATConv`.

    >>> g, h = ef.rand_graph(10, 40), torch.randn(10, 8)
    >>> ef.nn.GATv2Conv(8, 4, num_heads=2)(g, h).shape
    torch.Size([10, 2, 4])
    """

    share_weights = False  # for layers that were pickled without it

    def __init__(
        self,
        in_feats: int | tuple[int, int],
        out_feats: int,
        num_heads: int,
        feat_drop: float = 0.0,
        attn_drop: float = 0.0,
        negative_slope: float = 0.2,
        residual: bool = False,
        activation: Activation = None,
        allow_zero_in_degree: bool = False,
        bias: bool = True,
        share_weights: bool = False,
    ) -> None:
        super().__init__()
        (source_feats, target_feats), width = expand_as_pair(in_feats), num_heads * out_feats
        self.negative_slope, self.residual = negative_slope, residual
        self.fc_src = Linear(source_feats, width, bias=bias)
        self.share_weights = share_weights and not isinstance(in_feats, tuple)
        self.fc_dst = self.fc_src if self.share_weights else Linear(target_feats, width, bias=bias)
        self.attn = nn.Parameter(torch.empty(1, num_heads, out_feats))
        self.feat_drop, self.attn_drop = Dropout(feat_drop), Dropout(attn_drop)
        self.res_fc = Linear(target_feats, width, bias=bias) if residual and target_feats != width else None
        self.activation = activation
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_by_glorot(self, self.attn)

    def forward(self, graph: Graph, feat: Sides, get_attention: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        """`feat` is h, or a pair (sources, targets). `get_attention` adds α after dropout, [E, num_heads, 1]."""
        h_src, h_dst = both_sides(graph, on_each_side(partial(apply_module, self.feat_drop), feat))
        fc_dst = self.fc_src if self.share_weights and not isinstance(feat, tuple) else self.fc_dst
        z_src = self._heads(apply_module(self.fc_src, h_src))
        z_dst = z_src if h_dst is h_src and fc_dst is self.fc_src else self._heads(apply_module(fc_dst, h_dst))
        skip = None
        if self.residual or self.res_fc is not None:
            skip = self._heads(dense(h_dst) if self.res_fc is None else apply_module(self.res_fc, h_dst))
        out, *attention = _attend(
            graph.topology,
            (z_src, z_dst),
            attn=self.attn,
            leaky_relu=leaky_relu_of(self),
            attn_drop=as_step(self.attn_drop),
            skip=skip,
            get_attention=get_attention,
        )
        out = activated(out, self.activation)
        return (out, attention[0]) if get_attention else out

    def _heads(self, rows: Tensor) -> Tensor:
        return rows.unflatten(-1, self.attn.shape[1:])


@fused
def _attend(
    g: Topology,
    z: tuple[Tensor, Tensor],
    *,
    attn: Tensor,
    leaky_relu: Step,
    attn_drop: Step,
    skip: Tensor | None,
    get_attention: bool,
) -> tuple[Tensor, ...]:
    sender = source(g, z[0])
    scores = (apply_step(leaky_relu, sender + target(g, z[1])) * attn).sum(-1, keepdim=True)
    attention = apply_step(attn_drop, edge_softmax(g, scores))
    out = aggregate(g, attention * sender)
    out = out if skip is None else out + skip
    return (out, attention) if get_attention else (out,)
