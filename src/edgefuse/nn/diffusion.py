"""The normalised adjacency matrix Â = D^-½ A D^-½, which the spectral layers apply again and again."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from edgefuse.common.errors import InvalidValueError
from edgefuse.engine.core import aggregate
from edgefuse.engine.topology import SOURCE, TARGET, Place, Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.parts.fields import column
from edgefuse.graphs.parts.sampled import SampledTopology, stands_for
from edgefuse.graphs.structure import Graph
from edgefuse.nn.graph_conv import DegreePower, scaled_sum
from edgefuse.nn.inputs import check_option, edge_rows


class EdgeWeightNorm(nn.Module):
    """From weights e [E] to e_ji / c_ji, with out_j and in_i the total weights that leave j and reach i, plus `eps`.

    `norm` picks c_ji: "both" √(out_j in_i), "right" in_i, "none" 1.

    Pass the result as `edge_weight` to a `GraphConv` with `norm="none"`. For "both", the weights must be positive.

    >>> ef.nn.EdgeWeightNorm("right")(ef.graph(([0, 1], [2, 2])), torch.tensor([1.0, 3.0]))
    tensor([0.2500, 0.7500])
    """

    def __init__(self, norm: str = "both", eps: float = 0.0) -> None:
        super().__init__()
        self.norm, self.eps = check_option(("both", "right", "none"), norm, "norm"), eps

    @outside_compiler
    def forward(self, graph: Graph, edge_weight: Tensor) -> Tensor:
        g, e = graph.topology, edge_rows(graph, edge_weight)
        if self.norm == "none":
            return e.clone()
        if self.norm == "right":
            return _scaled(g, e, None, (aggregate(g, e) + self.eps).reciprocal())
        if stands_for(g):
            raise InvalidValueError(
                "a block lacks some of its sources' edges; normalise the whole graph's weights first"
            )
        return _scaled(g, e, *_inverse_roots(g, e, self.eps))


class Adjacency:
    """Â for features shaped `like`. D counts each node's incoming edges, and is 1 for a node without any.

    With `senders=SOURCE` a sender counts its outgoing edges. With `edge_weight`, Â holds `EdgeWeightNorm` of it. A
    sampled block serves for one of the `hops`, without weights, and D is then the whole graph's.
    """

    @outside_compiler
    def __init__(
        self, graph: Graph, like: Tensor, hops: int | None, edge_weight: Tensor | None = None, senders: Place = TARGET
    ) -> None:
        g = self.topology = graph.topology
        source_type, _, target_type = graph.relations[0].etype
        takes_a_block = hops == 1 and edge_weight is None and source_type == target_type
        if not (graph.is_homogeneous or (takes_a_block and isinstance(g, SampledTopology))):
            raise InvalidValueError(
                "this layer needs a graph whose sources and targets are the same nodes; "
                "it takes a block only from a sampler, within one type of node, for one hop and without edge weights"
            )
        self.edge_weight = edge_weight
        if edge_weight is None:
            powers = [DegreePower(side, -0.5, of_whole=True, otherwise=1) for side in (senders, TARGET)]
            factors = [power.rows(g, like, place) for power, place in zip(powers, (SOURCE, TARGET), strict=True)]
        else:
            factors = [column(roots, like) for roots in _inverse_roots(g, edge_rows(graph, edge_weight))]
        self.senders, self.receivers = factors

    def __call__(self, h: Tensor, scale: Tensor | float | None = None, plus: Tensor | None = None) -> Tensor:
        """scale · Âh + plus, in one kernel."""
        return self._product(h, self.edge_weight, scale, plus)

    def with_dropout(self, dropout: Callable[[Tensor], Tensor]) -> Callable[[Tensor, float, Tensor], Tensor]:
        """The same function, which calls `dropout` anew each time: on ones [E, 1], or on the normalised weights."""
        g = self.topology
        if self.edge_weight is None:
            return lambda h, scale, plus: self._product(h, dropout(h.new_ones(g.num_edges, 1)), scale, plus)
        weights = _scaled(g, self.edge_weight, self.senders.flatten(), self.receivers.flatten())
        return lambda h, scale, plus: scaled_sum(g, h, dropout(weights.clone()) * scale, bias=self.of_targets(plus))

    def _product(self, h: Tensor, e: Tensor | None, scale: Tensor | float | None, plus: Tensor | None) -> Tensor:
        receivers = self.receivers if scale is None else scale * self.receivers
        plus = None if plus is None else self.of_targets(plus)
        return scaled_sum(self.topology, h, e, factors=(self.senders, receivers), bias=plus)

    def of_targets(self, rows: Tensor) -> Tensor:
        return rows if len(rows) == self.topology.num_targets else rows[: self.topology.num_targets]


def _inverse_roots(g: Topology, e: Tensor, eps: float = 0.0) -> list[Tensor]:
    """out^-½ and in^-½."""
    if (e <= 0).any():
        raise InvalidValueError(f"edge weights must be positive to be normalised by square roots, got {float(e.min())}")
    # No edge reads the root of an empty sum, but its infinity would turn zeros into NaN.
    totals = [aggregate(g.reversed() if side is SOURCE else g, e) + eps for side in (SOURCE, TARGET)]
    return [torch.where(total == 0, 1, total).rsqrt() for total in totals]


def _scaled(g: Topology, e: Tensor, senders: Tensor | None, receivers: Tensor) -> Tensor:
    """senders_j e_ji receivers_i, computed at once: for one number on each edge, that costs less than deferring."""
    scaled = receivers.index_select(0, g.ids(TARGET)) * e
    return scaled if senders is None else senders.index_select(0, g.ids(SOURCE)) * scaled
