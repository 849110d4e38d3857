"""Many graphs as the parts of one, and back."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgefuse.common.errors import InvalidTypeError, InvalidValueError
from edgefuse.engine.topology import SOURCE, TARGET, Topology
from edgefuse.engine.torch_compile import outside_compiler
from edgefuse.graphs.access.copies import local_var
from edgefuse.graphs.access.counts import set_batch_num_edges, set_batch_num_nodes
from edgefuse.graphs.bare import BareGraph, G
from edgefuse.graphs.batches.boundaries import check_boundaries, check_counts, partitions, with_edge_counts
from edgefuse.graphs.frames import Frame, joined_field
from edgefuse.graphs.parts.adjacency import Edges
from edgefuse.graphs.parts.arrays import numpy_ids
from edgefuse.graphs.parts.ids import ALL, Ids, checked_ids
from edgefuse.graphs.parts.partition import Partition
from edgefuse.graphs.relations import NID, Relation

Split = Ids | Mapping[Any, Ids] | None


@outside_compiler
def batch(
    graphs: Iterable[BareGraph[G]], ndata: Collection[str] | None = ALL, edata: Collection[str] | None = ALL
) -> G:
    """One graph whose parts are `graphs`: the nodes and edges of the first, then those of the second, and so on.

    `ndata` and `edata` name the fields to keep. A batch among the graphs counts as the graphs in it.

    >>> both = ef.batch([ef.graph(([0], [1])), ef.graph(([0, 1], [1, 2]))])
    >>> both.edges(), both.batch_num_nodes()
    ((tensor([0, 2, 3]), tensor([1, 3, 4])), tensor([2, 3]))
    """
    graphs = list(graphs)
    if ndata == edata == ALL and (joined := _batch_of_alike(graphs)) is not None:
        return joined
    by_graph = _node_frames(graphs)
    node_frames = {ntype: [own[ntype] for own in by_graph] for ntype in by_graph[0]}
    frames = {ntype: _join_frames(parts, ndata) for ntype, parts in node_frames.items()}
    are_single = all(map(Frame.are_single, node_frames.values()))
    if not are_single:
        graphs = [with_edge_counts(g) for g in graphs]
    relations = []
    for parts in _relations(graphs):
        etypes, topologies, edge_frames = zip(*parts, strict=True)
        edges, (source_type, _, target_type) = _join_frames(edge_frames, edata), etypes[0]
        if are_single and Frame.are_single(edge_frames):
            sizes = frames[source_type].partition, edges.partition, frames[target_type].partition
        else:
            sizes = _sizes_of_batches(graphs, parts)
        relations.append(Relation(etypes[0], _join_topologies(topologies, *sizes), edges))
    widest = next((g for g in graphs if g.idtype == torch.int64), graphs[0])
    return widest.with_parts(relations, frames)


@outside_compiler
def unbatch(g: BareGraph[G], node_split: Split = None, edge_split: Split = None) -> list[G]:
    """The list of the graphs in a batch, with copies of their features.

    `node_split` and `edge_split` give the nodes and edges of each graph, if not the batch's own counts; as dicts by
    type if there are several.
    """
    if node_split is not None or edge_split is not None:
        g = local_var(g)
        if node_split is not None:
            set_batch_num_nodes(g, node_split)
        if edge_split is not None:
            set_batch_num_edges(g, edge_split)
            check_counts(g, edges_too=True)
    g = with_edge_counts(g)
    frames = {ntype: _split_frame(frame) for ntype, frame in g.node_frames().items()}
    check_boundaries(g)
    relations = [
        map(Relation, repeat(own.etype), _split_topology(g, own), _split_frame(own.edata)) for own in g.relations
    ]
    return [
        g.with_parts(list(parts), {ntype: own[i] for ntype, own in frames.items()})
        for i, parts in enumerate(zip(*relations, strict=True))
    ]


@outside_compiler
def slice_batch(g: BareGraph[G], gid: int, store_ids: bool = False) -> G:
    """Graph number `gid` of a batch, with copies of its features. `store_ids` keeps its old ids as `NID` and `EID`."""
    g = with_edge_counts(g)
    [gid] = checked_ids(gid, check_counts(g), "graph", torch.device("cpu")).tolist()

    def part(frame: Frame) -> tuple[Frame, Tensor]:
        ids = torch.arange(*frame.partition.offsets[gid : gid + 2].tolist(), device=g.device)
        taken = frame.take(ids, None)
        if store_ids:
            taken[NID] = ids.to(g.idtype)
        return taken, ids

    def relation(whole: Relation) -> Relation:
        (edata, ids), (sources, _, targets) = part(whole.edata), partitions(g, whole)
        u, v, _ = Edges.of(whole.topology, ids)
        counts = sources.counts.item(gid), targets.counts.item(gid)
        return Relation(
            whole.etype, Topology(u - sources.starts.item(gid), v - targets.starts.item(gid), *counts), edata
        )

    frames = {ntype: part(frame)[0] for ntype, frame in g.node_frames().items()}
    return g.with_parts([relation(whole) for whole in g.relations], frames)


def _batch_of_alike(graphs: Sequence[BareGraph[G]]) -> G | None:
    """The batch of lone graphs with one type of node, one relation and the same fields; None for any others.

    Training loops batch those. Going over them takes longer than joining them, so this does it only once.
    """
    if not graphs or not isinstance(first := graphs[0], BareGraph):
        return None
    etype, device, idtype = first.relations[0].etype, first.device, first.idtype
    ntype, topologies, node_frames, edge_frames = etype[0], [], [], []
    for g in graphs:
        if type(g) is not type(first) or len(g.relations) != 1 or g.idtype is not idtype:
            return None
        (own, topology, edata), frames = g.relations[0], g.node_frames()
        if own != etype or len(frames) != 1 or not topology.checked or topology.device != device:
            return None
        topologies.append(topology)
        node_frames.append(frames[ntype])
        edge_frames.append(edata)
    if (nodes := Frame.of_alike(node_frames)) is None or (edges := Frame.of_alike(edge_frames)) is None:
        return None
    topology = _join_topologies(topologies, nodes.partition, edges.partition, nodes.partition)
    return first.with_parts([Relation(etype, topology, edges)], {ntype: nodes})


def _node_frames(graphs: Sequence[BareGraph]) -> list[Mapping[str, Frame]]:
    if not graphs:
        raise InvalidValueError("expected at least one graph to batch")
    for position, g in enumerate(graphs):
        if not isinstance(g, BareGraph):
            raise InvalidTypeError(f"expected graphs to batch, but item {position} is a {type(g).__name__}")
    by_graph: list[Mapping[str, Frame]] = [g.node_frames() for g in graphs]
    ntypes, count, device = by_graph[0].keys(), len(graphs[0].relations), graphs[0].device
    for position, g in enumerate(graphs):
        if by_graph[position].keys() != ntypes or len(g.relations) != count or g.relations[0].edata.device != device:
            raise _unlike(graphs, position)
    return by_graph


def _relations(graphs: Sequence[BareGraph]) -> list[list[Relation]]:
    """For each type of edge, its relation in every graph."""
    by_type = []
    for index, etype in enumerate(graphs[0].canonical_etypes):
        parts = [g.relations[index] for g in graphs]
        for position, (own, topology, _) in enumerate(parts):
            if own != etype:
                if not graphs[position].etype_ids(etype):
                    raise _unlike(graphs, position)
                _, topology, _ = parts[position] = graphs[position].relation(etype)
            if not topology.checked:
                topology.check()
        by_type.append(parts)
    return by_type


def _unlike(graphs: Sequence[BareGraph], position: int) -> Exception:
    first, g = graphs[0], graphs[position]
    return InvalidValueError(
        f"graph {position} has the relations {g.canonical_etypes} and the node types {g.ntypes} on {g.device}; "
        f"expected {first.canonical_etypes} and {first.ntypes} on {first.device}, like graph 0"
    )


def _sizes_of_batches(graphs: Sequence[BareGraph], parts: Sequence[Relation]) -> tuple[Partition, Partition, Partition]:
    """The sources, edges and targets of a relation in each, whatever graphs it holds."""
    for g in graphs:
        check_counts(g)
    counts = np.array([(own.num_sources, own.num_edges, own.num_targets) for _, own, _ in parts], np.int64)
    sources, edges, targets = (Partition(column.copy(), graphs[0].device) for column in counts.T)
    return sources, edges, targets


def _join_topologies(parts: Sequence[Topology], sources: Partition, edges: Partition, targets: Partition) -> Topology:
    dtype = numpy_ids(sources.num_rows, edges.num_rows, targets.num_rows)
    source_starts = edges.spread(sources.starts.astype(dtype))
    target_starts = source_starts if targets is sources else edges.spread(targets.starts.astype(dtype))
    # On the host the bounds are cheaper to find later, for the whole batch.
    sides = () if source_starts.is_cpu else (SOURCE, TARGET)
    return Topology.trusted(
        torch.cat([part.sources for part in parts]) + source_starts,
        torch.cat([part.targets for part in parts]) + target_starts,
        sources.num_rows,
        targets.num_rows,
        degree_bounds={side: max(part.degree_bound(side) for part in parts) for side in sides},
    )


def _join_frames(frames: Sequence[Frame], names: Collection[str] | None) -> Frame:
    kind, partition = frames[0].kind, Partition(_counts(frames), frames[0].device)
    # A graph without rows needs no fields.
    fields = {position: frame.snapshot() for position, frame in enumerate(frames) if frame.num_rows}
    fields = fields or {position: frame.snapshot() for position, frame in enumerate(frames) if frame}
    if names == ALL:
        names = dict.fromkeys(chain.from_iterable(fields.values()))
    elif isinstance(names, str):
        names = [names]
    return Frame.of(kind, partition, {name: joined_field(fields, name, kind, "graph") for name in names or ()})


def _counts(frames: Sequence[Frame]) -> np.ndarray:
    if Frame.are_single(frames):
        return np.array([frame.num_rows for frame in frames], np.int64)
    return np.concatenate([frame.partition.counts for frame in frames])


def _split_topology(g: BareGraph, relation: Relation) -> list[Topology]:
    sources, edges, targets = partitions(g, relation)
    own_sources, own_targets = (
        _split((ids - edges.spread(nodes.starts)).to(ids.dtype), edges.counts.tolist())
        for ids, nodes in ((relation.topology.sources, sources), (relation.topology.targets, targets))
    )
    return list(map(Topology.trusted, own_sources, own_targets, sources.counts.tolist(), targets.counts.tolist()))


def _split_frame(frame: Frame) -> list[Frame]:
    counts = frame.partition.counts.tolist()
    fields = {name: _split(rows, counts) for name, rows in frame.items()}
    frames = [Frame(frame.kind, count, frame.device) for count in counts]
    for i, own in enumerate(frames):
        own.restore({name: parts[i] for name, parts in fields.items()})
    return frames


def _split(rows: Tensor, counts: list[int]) -> Sequence[Tensor]:
    """Copies of those runs of rows, because saving a view saves all that it is a view of."""
    return torch.ops.aten.split_with_sizes_copy(rows, counts)
