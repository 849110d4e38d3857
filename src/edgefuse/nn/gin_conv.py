"""The graph isomorphism layer of Xu et al. (arXiv 1810.00826), and its form with edge features (arXiv 1905.12265)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from edgefuse.deferred import fused
from edgefuse.graphs.structure import Graph
from edgefuse.nn.inputs import Sides, both_sides, check_option, weighted
from edgefuse.passing.core import aggregate, on_edges, source
from edgefuse.topology import Topology

AGGREGATORS = ("sum", "mean", "max")


class _Isomorphism(nn.Module):
    """ε, and the function that follows the sum."""

    eps: Tensor

    def __init__(
        self, apply_func: Callable[[Tensor], Tensor] | None = None, init_eps: float = 0, learn_eps: bool = False
    ) -> None:
        super().__init__()
        self.apply_func = apply_func
        eps = torch.tensor([float(init_eps)])
        self.eps = nn.Parameter(eps) if learn_eps else nn.Buffer(eps)


class GINConv(_Isomorphism):
    """h'_i = activation(apply_func((1 + ε) h_i + Σ_{j→i} e_ji h_j)), from [N, ...].

    `aggregator_type` may put "mean" or "max" in the place of the sum.
    """

    def __init__(
        self,
        apply_func: Callable[[Tensor], Tensor] | None = None,
        aggregator_type: str = "sum",
        init_eps: float = 0,
        learn_eps: bool = False,
        activation: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__(apply_func, init_eps, learn_eps)
        check_option(AGGREGATORS, aggregator_type, "aggregator_type")
        self.aggregator_type, self.activation = aggregator_type, activation

    def forward(self, graph: Graph, feat: Sides, edge_weight: Tensor | None = None) -> Tensor:
        """`feat` is h, or a pair (sources, targets); `edge_weight` is e, [E]."""
        out = _gin(graph.topology, *both_sides(graph, feat), self.eps, edge_weight, self.aggregator_type)
        out = out if self.apply_func is None else self.apply_func(out)
        return out if self.activation is None else self.activation(out)


class GINEConv(_Isomorphism):
    """h'_i = apply_func((1 + ε) h_i + Σ_{j→i} ReLU(h_j + e_ji)), from nodes [N, d] and edges [E, d]."""

    def forward(self, graph: Graph, node_feat: Sides, edge_feat: Tensor) -> Tensor:
        out = _gine(graph.topology, *both_sides(graph, node_feat), self.eps, edge_feat)
        return out if self.apply_func is None else self.apply_func(out)


@fused
def _gin(g: Topology, h_src: Tensor, h_dst: Tensor, eps: Tensor, edge_weight: Tensor | None, reduce: str) -> Tensor:
    return _plus_own(aggregate(g, weighted(g, source(g, h_src), edge_weight), reduce), h_dst, eps)


@fused
def _gine(g: Topology, h_src: Tensor, h_dst: Tensor, eps: Tensor, e: Tensor) -> Tensor:
    return _plus_own(aggregate(g, (source(g, h_src) + on_edges(g, e)).relu()), h_dst, eps)


def _plus_own(received: Tensor, h: Tensor, eps: Tensor) -> Tensor:
    return torch.addcmul(received + h, eps, h)
