"""New graphs with more nodes or edges, or with edges turned round. They share a graph's tensors, but not its frames.

A batch gives the batch of what each of its graphs would give.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from edgefuse.deferred.compiling import outside_compiler
from edgefuse.graphs.boundaries import check_boundaries, partitions
from edgefuse.graphs.frames import Frame
from edgefuse.graphs.partition import Partition
from edgefuse.graphs.subgraphs import remove_edges
from edgefuse.passing.core import aggregate
from edgefuse.passing.fields import Fields, lookup
from edgefuse.passing.subsets import Ids, as_ids, checked_ids
from edgefuse.topology import SOURCE, TARGET, Place, Topology

if TYPE_CHECKING:
    from edgefuse.graphs.structure import EdgeType, Graph


@outside_compiler
def add_nodes(g: Graph, num: int, data: Fields | None = None, ntype: str | None = None) -> Graph:
    """`g` with `num` more nodes, which have the fields `data`. Where old or new nodes lack a field, they get zeros."""
    if operator.index(num) < 0:
        raise ValueError(f"the number of nodes to add must be at least 0, got {num}")
    grown, frames = g.node_frame(ntype), g.node_frames()
    if grown.num_graphs != 1:
        raise ValueError(
            f"cannot tell which of {grown.num_graphs} graphs a new node belongs to; add it before batching"
        )
    frames = {
        ntype: frame.extended(int(num), data or {}) if frame is grown else frame.copy()
        for ntype, frame in frames.items()
    }
    etype, old, edata = g.relation()
    topology = Topology(old.sources, old.targets, frames[etype[0]].num_rows, frames[etype[2]].num_rows)
    return g.with_parts(etype, topology, edata.copy(), frames)


@outside_compiler
def add_edges(g: Graph, u: Ids, v: Ids, data: Fields | None = None, etype: str | EdgeType | None = None) -> Graph:
    """`g` with edges from `u` to `v` after the others; in a batch, after the others of their own graph.

    One id stands for itself at every edge. Nodes are added if the ids need them. `data` is as for `add_nodes`.
    """
    source_type, _, target_type = g.relation(etype).etype
    sources, targets = as_ids(u, "source", g.device).long(), as_ids(v, "target", g.device).long()
    if len(sources) != len(targets) and 1 not in (len(sources), len(targets)):
        raise ValueError(f"expected one target id per source id, got {len(sources)} sources and {len(targets)} targets")
    sources, targets = torch.broadcast_tensors(sources, targets)
    for ntype, ids in ((source_type, sources), (target_type, targets)):
        if len(ids) and (missing := int(ids.max()) + 1 - g.node_frames()[ntype].num_rows) > 0:
            g = add_nodes(g, missing, ntype=ntype)
        checked_ids(ids, g.node_frames()[ntype].num_rows, "node", g.device)
    check_boundaries(g)
    starts, ends = g.srcdata.partition.owners()[sources], g.dstdata.partition.owners()[targets]
    if len(strays := (starts != ends).nonzero()):
        edge = int(strays[0])
        raise ValueError(
            f"new edge {edge} would join graph {int(starts[edge])} of the batch to graph {int(ends[edge])}"
        )
    added = Partition.of(starts.bincount(minlength=g.batch_size), "edge", g.device)
    return _with_more_edges(g, sources, targets, g.edata.extended(len(sources), data or {}), added)


@outside_compiler
def add_self_loop(g: Graph, edge_feat_names: Collection[str] | None = None, fill_data: float | str = 1.0) -> Graph:
    """`g` with one more edge from each node to itself, even where there is one already.

    The loops come after the other edges; in a batch, after the others of their own graph. Their fields
    `edge_feat_names` (by default all) hold `fill_data`: a number, or the "sum", "mean", "max" or "min" over the node's
    incoming edges. Their other fields hold zeros.
    """
    old = _within_one_type(g, "self loops need")
    filled = g.edata if edge_feat_names is None else {name: lookup(g.edata, name, "edge") for name in edge_feat_names}

    def extended(name: str, rows: Tensor) -> Tensor:
        fill = fill_data if name in filled else 0
        if isinstance(fill, str):
            return torch.cat([rows, aggregate(old, rows, fill).to(rows.dtype)])
        return torch.cat([rows, rows.new_full((old.num_targets, *rows.shape[1:]), fill)])

    edata = Frame("edge", old.num_edges + old.num_targets, g.device)
    edata.write({name: extended(name, rows) for name, rows in g.edata.items()})
    nodes = torch.arange(old.num_targets, device=old.device)
    bounds = {side: bound + 1 for side, bound in old.known_degree_bounds().items()}
    return _with_more_edges(g, nodes, nodes, edata, g.srcdata.partition if g.batch_size != 1 else None, bounds)


@outside_compiler
def remove_self_loop(g: Graph) -> Graph:
    """`g` without the edges from a node to itself. The others keep their order and features."""
    old = _within_one_type(g, "self loops need")
    return remove_edges(g, old.sources == old.targets)


@outside_compiler
def reverse(g: Graph, copy_ndata: bool = True, copy_edata: bool = False) -> Graph:
    """`g` with each edge turned round. The edges keep their ids."""
    etype, topology, edata = g.relation()
    frames = {ntype: _copy(frame, copy_ndata) for ntype, frame in g.node_frames().items()}
    return g.with_parts((etype[2], etype[1], etype[0]), topology.reversed(), _copy(edata, copy_edata), frames)


@outside_compiler
def to_bidirected(g: Graph, copy_ndata: bool = False) -> Graph:
    """One edge each way between any two nodes that `g` joins, in order of source and target, without edge fields."""
    old = _within_one_type(g, "to_bidirected needs")
    check_boundaries(g)
    count, sources, targets = old.num_sources, old.ids(SOURCE), old.ids(TARGET)
    pairs = torch.cat([sources * count + targets, targets * count + sources]).unique()
    sources, targets = pairs // max(count, 1), pairs % max(count, 1)
    edata = Frame.of("edge", g.srcdata.partition.among(sources, "edge"), {})
    frames = {ntype: _copy(frame, copy_ndata) for ntype, frame in g.node_frames().items()}
    return g.with_parts(g.relation().etype, Topology(sources, targets, count, count), edata, frames)


def _with_more_edges(
    g: Graph,
    sources: Tensor,
    targets: Tensor,
    edata: Frame,
    added: Partition | None,
    bounds: Mapping[Place, int] | None = None,
) -> Graph:
    """`edata` has the rows of the old edges, then of the new. In a batch, `added` counts each graph's new ones."""
    etype, old, _ = g.relation()
    old.check()
    all_sources, all_targets = torch.cat([old.sources, sources]), torch.cat([old.targets, targets])
    if added is not None:
        nodes, edges, _ = partitions(g)
        order = torch.cat([edges.owners(), nodes.owners().index_select(0, sources)]).argsort(stable=True)
        all_sources, all_targets = all_sources.index_select(0, order), all_targets.index_select(0, order)
        edata = edata.take(order, Partition(edges.counts + added.counts, g.device))
    topology = Topology.trusted(all_sources, all_targets, old.num_sources, old.num_targets, degree_bounds=bounds)
    return g.with_parts(etype, topology, edata, {ntype: frame.copy() for ntype, frame in g.node_frames().items()})


def _within_one_type(g: Graph, who_needs: str) -> Topology:
    if g.srcdata is not g.dstdata:
        raise ValueError(f"{who_needs} a graph whose sources and targets are the same nodes, got {g}")
    return g.topology


def _copy(frame: Frame, with_fields: bool) -> Frame:
    twin = frame.copy()
    if not with_fields:
        twin.restore({})
    return twin
