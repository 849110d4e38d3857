"""Whether a batch's counts describe it truly. Users can set them, so what relies on them checks first."""

from __future__ import annotations

from typing import TYPE_CHECKING

from edgefuse.graphs.partition import Partition
from edgefuse.topology import SOURCE, TARGET

if TYPE_CHECKING:
    from edgefuse.graphs.structure import Graph


def partitions(g: Graph) -> tuple[Partition, Partition, Partition]:
    """How the sources, the edges and the targets are shared out, among the same number of graphs."""
    sources, edges, targets = g.srcdata.partition, g.edata.partition, g.dstdata.partition
    for nodes in (sources, targets):
        if len(nodes) != len(edges):
            raise ValueError(
                f"this batch has node counts for {len(nodes)} graphs but edge counts for {len(edges)}; "
                "call both set_batch_num_nodes and set_batch_num_edges"
            )
    return sources, edges, targets


def check_boundaries(g: Graph) -> None:
    """Require that every edge joins nodes of its own graph."""
    sources, edges, targets = partitions(g)
    if not g.topology.check() or len(edges) == 1:
        return
    starts, ends = sources.owners()[g.topology.ids(SOURCE)], targets.owners()[g.topology.ids(TARGET)]
    strays = ((starts != edges.owners()) | (ends != edges.owners())).nonzero()
    if len(strays):
        edge = int(strays[0])
        raise ValueError(
            f"the batch's counts give edge {edge} to graph {int(edges.owners()[edge])}, "
            f"but it runs from a node of graph {int(starts[edge])} to one of graph {int(ends[edge])}"
        )
