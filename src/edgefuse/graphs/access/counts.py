"""How many nodes and edges a graph has, in all and in each graph of a batch."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from edgefuse.graphs import dgl_rules
from edgefuse.graphs.bare import BareGraph, of_type
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.parts.ids import Ids
from edgefuse.graphs.parts.partition import Partition
from edgefuse.graphs.relations import Etype


def num_nodes(g: BareGraph, ntype: str | None = None) -> int:
    """The number of nodes of one type, or of all."""
    return sum([frame.num_rows for frame in g.all_node_frames()]) if ntype is None else g.node_frame(ntype).num_rows


def num_edges(g: BareGraph, etype: Etype = None) -> int:
    """The number of edges of one type, or of all."""
    return sum([edata.num_rows for _, _, edata in g.relations]) if etype is None else g.relation(etype).edata.num_rows


def num_src_nodes(g: BareGraph, ntype: str | None = None) -> int:
    """The number of source nodes of one type, or of all. Unless the graph is bipartite, every node is one."""
    return _count(g.source_frames(), ntype)


def num_dst_nodes(g: BareGraph, ntype: str | None = None) -> int:
    """The number of target nodes of one type, or of all. Unless the graph is bipartite, every node is one."""
    return _count(g.target_frames(), ntype)


def _count(frames: dict[str, Frame], ntype: str | None) -> int:
    return sum([frame.num_rows for frame in frames.values()]) if ntype is None else of_type(frames, ntype).num_rows


def batch_size(g: BareGraph) -> int:
    """The number of graphs in this batch. A graph that was never batched is a batch of one."""
    return g.frames_of(g.relations[0])[0].num_graphs


def batch_num_nodes(g: BareGraph, ntype: str | None = None) -> Tensor:
    """The number of nodes in each graph of this batch: [graphs]."""
    return dgl_rules.counts(g.node_frame(ntype).rows_per_graph(), g.idtype)


def batch_num_edges(g: BareGraph, etype: Etype = None) -> Tensor:
    """The number of edges in each graph of this batch: [graphs]."""
    return dgl_rules.counts(g.relation(etype).edata.rows_per_graph(), g.idtype)


def set_batch_num_nodes(g: BareGraph, val: Ids | Mapping[str, Ids]) -> None:
    """Declare how many nodes each graph of this batch has; as a dict by type if there are several."""
    for ntype, counts in val.items() if isinstance(val, Mapping) else [(None, val)]:
        g.node_frame(ntype).partition = Partition.of(counts, "node", g.device)


def set_batch_num_edges(g: BareGraph, val: Ids | Mapping[Any, Ids]) -> None:
    """Declare how many edges each graph of this batch has; as a dict by type if there are several."""
    for etype, counts in val.items() if isinstance(val, Mapping) else [(None, val)]:
        g.relation(etype).edata.partition = Partition.of(counts, "edge", g.device)
