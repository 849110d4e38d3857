"""The plainest message, which several layers send: the source's row, times the edge's weight if it has one."""

from torch import Tensor

from edgefuse.engine.core import aggregate, on_edges, source
from edgefuse.engine.regions.fused import fused
from edgefuse.engine.topology import Topology
from edgefuse.graphs.passing.operators import combine


def weighted(g: Topology, messages: Tensor, edge_weight: Tensor | None) -> Tensor:
    return messages if edge_weight is None else combine("mul", messages, on_edges(g, edge_weight))


@fused
def reduce_sources(g: Topology, h: Tensor, edge_weight: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """`reduce` over j→i of e_ji h_j."""
    return aggregate(g, weighted(g, source(g, h), edge_weight), reduce)
