"""The graph isomorphism layer of Xu et al. (arXiv 1810.00826), and its form with edge features (arXiv 1905.12265)."""

import torch
from torch import Tensor, nn

from edgefuse.engine.core import aggregate, on_edges, source
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.graphs.structure import Graph
from edgefuse.nn.activations import Activation, activated
from edgefuse.nn.inputs import Sides, both_sides, check_option
from edgefuse.nn.messages import reduce_sources

AGGREGATORS = ("sum", "mean", "max")


class _Isomorphism(nn.Module):
    """The parts of apply_func((1 + ε) h + sum)."""

    eps: Tensor

    def __init__(self, apply_func: Activation = None, init_eps: float = 0, learn_eps: bool = False) -> None:
        super().__init__()
        self.apply_func = apply_func
        eps = torch.tensor([float(init_eps)])
        self.eps = nn.Parameter(eps) if learn_eps else nn.Buffer(eps)


class GINConv(_Isomorphism):
    """h'_i = activation(apply_func((1 + ε) h_i + Σ_{j→i} e_ji h_j)), from [N, ...].

    `aggregator_type` may put "mean" or "max" in the place of the sum.

    `apply_func` is usually an MLP, and sets the result's width. ε starts at `init_eps`, and is learned if
    `learn_eps`.

    >>> g, h = ef.rand_graph(10, 40), torch.randn(10, 8)
    >>> ef.nn.GINConv(torch.nn.Linear(8, 4))(g, h).shape
    torch.Size([10, 4])
    """

    def __init__(
        self,
        apply_func: Activation = None,
        aggregator_type: str = "sum",
        init_eps: float = 0,
        learn_eps: bool = False,
        activation: Activation = None,
    ) -> None:
        super().__init__(apply_func, init_eps, learn_eps)
        check_option(AGGREGATORS, aggregator_type, "aggregator_type")
        self.aggregator_type, self.activation = aggregator_type, activation

    @fused
    def forward(self, graph: Graph, feat: Sides, edge_weight: Tensor | None = None) -> Tensor:
        """`feat` is h, or a pair (sources, targets); `edge_weight` is e, [E]."""
        h_src, h_dst = both_sides(graph, feat)
        combined = _with_own(graph.topology, h_src, h_dst, edge_weight, 1 + self.eps, self.aggregator_type)
        return activated(activated(combined, self.apply_func), self.activation)


class GINEConv(_Isomorphism):
    """h'_i = apply_func((1 + ε) h_i + Σ_{j→i} ReLU(h_j + e_ji)), from nodes [N, d] and edges [E, d].

    The arguments are those of `GINConv`.
    """

    @fused
    def forward(self, graph: Graph, node_feat: Sides, edge_feat: Tensor) -> Tensor:
        h_src, h_dst = both_sides(graph, node_feat)
        return activated(_relus_with_own(graph.topology, h_src, h_dst, edge_feat, 1 + self.eps), self.apply_func)


@fused
def _with_own(g: Topology, h_src: Tensor, h_dst: Tensor, e: Tensor | None, own_weight: Tensor, reduce: str) -> Tensor:
    return reduce_sources(g, h_src, e, reduce) + h_dst * own_weight


@fused
def _relus_with_own(g: Topology, h_src: Tensor, h_dst: Tensor, e: Tensor, own_weight: Tensor) -> Tensor:
    return aggregate(g, (source(g, h_src) + on_edges(g, e)).relu()) + h_dst * own_weight
