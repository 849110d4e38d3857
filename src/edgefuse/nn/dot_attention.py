"""Attention whose scores are dot products of the two endpoints."""

from functools import partial

import torch
from torch import Tensor, nn

from edgefuse.engine.core import aggregate, edge_softmax, source, target
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.graphs.structure import Graph
from edgefuse.nn.dense import Linear, apply_module
from edgefuse.nn.inputs import Sides, both_sides, on_each_side
from edgefuse.nn.isolated import AllowsZeroInDegree


class DotGatConv(AllowsZeroInDegree):
    """From [N, in_feats] to [targets, num_heads, out_feats]. In each head, with z = W h,

        α_ji = softmax over j→i of z_j·z_i / √out_feats
        h'_i = Σ_{j→i} α_ji z_j

    A pair of `in_feats` gives sources and targets a W each.
    """

    def __init__(
        self, in_feats: int | tuple[int, int], out_feats: int, num_heads: int, allow_zero_in_degree: bool = False
    ) -> None:
        super().__init__()
        self.num_heads, self.out_feats = num_heads, out_feats
        if isinstance(in_feats, tuple):
            self.fc_src, self.fc_dst = (Linear(side, num_heads * out_feats, bias=False) for side in in_feats)
        else:
            self.fc = Linear(in_feats, num_heads * out_feats, bias=False)

    def forward(self, graph: Graph, feat: Sides, get_attention: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        """`feat` is h, or a pair (sources, targets). With `get_attention`, also returns α, [E, num_heads, 1]."""
        if hasattr(self, "fc"):
            z = on_each_side(partial(apply_module, self.fc), feat)
        else:
            h_src, h_dst = both_sides(graph, feat)
            z = apply_module(self.fc_src, h_src), apply_module(self.fc_dst, h_dst)
        keys, queries = both_sides(graph, on_each_side(lambda rows: rows.unflatten(-1, (self.num_heads, -1)), z))
        out, *attention = attend(graph.topology, queries, keys, keys, self.out_feats**-0.5, get_attention)
        return (out, attention[0]) if get_attention else out


class AGNNConv(AllowsZeroInDegree):
    """h'_i = Σ_{j→i} α_ji h_j with α_ji = softmax over j→i of β cos(h_j, h_i), on [N, ..., d] (arXiv 1803.03735).

    The result has the shape of the targets' h. β starts at `init_beta`, and is learned if `learn_beta`.
    """

    beta: Tensor

    def __init__(self, init_beta: float = 1.0, learn_beta: bool = True, allow_zero_in_degree: bool = False) -> None:
        super().__init__()
        beta = torch.tensor([float(init_beta)])
        self.beta = nn.Parameter(beta) if learn_beta else nn.Buffer(beta)

    def forward(self, graph: Graph, feat: Sides) -> Tensor:
        """`feat` is h, or a pair (sources, targets)."""
        scales = both_sides(graph, on_each_side(_inverse_length, feat))
        return _attend_by_angle(graph.topology, *both_sides(graph, feat), scales[0], self.beta * scales[1])


def _inverse_length(h: Tensor) -> Tensor:
    return torch.linalg.vector_norm(h, dim=-1, keepdim=True).clamp(min=1e-12).reciprocal()


@fused
def attend(
    g: Topology, queries: Tensor, keys: Tensor, values: Tensor, scale: float, get_attention: bool = False
) -> tuple[Tensor, ...]:
    """Σ α_ji value_j with α = softmax(scale · key_j·query_i), and if asked α."""
    attention = edge_softmax(g, (source(g, keys) * target(g, queries)).sum(-1, keepdim=True) * scale)
    out = aggregate(g, attention * source(g, values))
    return (out, attention) if get_attention else (out,)


@fused
def _attend_by_angle(g: Topology, h_src: Tensor, h_dst: Tensor, src_scale: Tensor, dst_scale: Tensor) -> Tensor:
    """A source's scale comes after the product, so that an edge reads one row for both its score and its message.

    A target's comes before it, or the product of two long rows could overflow.
    """
    h, direction = source(g, h_src), h_dst * dst_scale
    scores = (h * target(g, direction)).sum(-1, keepdim=True) * source(g, src_scale)
    return aggregate(g, edge_softmax(g, scores) * h)
